"""Record the programs of tools/recording/data from real MXNet. They need Pillow and OpenCV.

MXNET_PYTHON tools/record_data.py

Now and then MXNet crashes in its LibSVM reader, before anything is written. Run it again then.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import tempfile
from pathlib import Path

from recording.data import PROGRAMS

TARGET = Path(__file__).resolve().parent.parent / "tests/fixtures/data.json.gz"


def main() -> None:
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # its operator fusion changes some answers
    import mxnet as mx

    results = {}
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            results[name] = program.run(mx)
    TARGET.write_bytes(gzip.compress(json.dumps(results).encode(), mtime=0))
    print(f"{len(results)} programs")


if __name__ == "__main__":
    main()
