"""What the tests share."""

import base64
import gzip
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def rand(*shape, seed=0, dtype=np.float32):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(dtype)


def value(array):
    return np.asarray(array.asnumpy() if hasattr(array, "asnumpy") else array)


def assert_close(got, want, tol=1e-5):
    """Equal shapes, and values within `tol` of each one's size plus the largest ordinary one."""
    got, want = value(got), value(want)
    assert got.shape == want.shape
    wide = np.abs(want.astype(np.float64))
    scale = wide.max(initial=1.0, where=wide < 1e6)
    np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), tol, tol * scale)


def run_onnx(path, **feeds):
    """Check a file, and run it in a plain onnxruntime session."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return session.run(None, {x.name: np.asarray(feeds[x.name]) for x in session.get_inputs()})


def _decode(item):
    if item.keys() != {"dtype", "shape", "data"}:
        return item
    flat = np.frombuffer(base64.b64decode(item["data"]), np.dtype(item["dtype"]).newbyteorder("<"))
    return flat.reshape(item["shape"])


def recorded_cases():
    """The operator cases that tools/record_operators.py wrote, each after a name for it."""
    for path in sorted((FIXTURES / "ops").glob("*.jsonl.gz")):
        for number, line in enumerate(gzip.decompress(path.read_bytes()).splitlines()):
            case = json.loads(line, object_hook=_decode)
            yield f"{path.name.partition('.')[0]}-{number}-{case['op']}", case


def python(program, **options):
    """Run a program with `mx`, `np` and `os`. The time limit only turns a hang into a failure."""
    source = f"import os\nimport numpy as np\nimport gluonnx as mx\n{textwrap.dedent(program)}"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, "-c", source]
    return subprocess.run(command, env=env, capture_output=True, timeout=120, **options)
