"""The places where MXNet's interface leads from a layer to one that is built on it.

Imports run one way only, so these are looked up by name, on first use.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

# The module that has each name.
HOMES = {
    "ndarray": "gluonnx.numpy.multiarray",  # for `NDArray.as_np_ndarray`
    "_Symbol": "gluonnx.numpy.multiarray",  # for `Symbol.as_np_ndarray`
    "numpy": "gluonnx",  # for `mx.nd.np` and `mx.sym.np`
    "numpy_extension": "gluonnx",  # for `mx.nd.npx` and `mx.sym.npx`
    "FeedForward": "gluonnx.module.feed_forward",  # for `mx.model.FeedForward`
}


@functools.cache
def find(name: str) -> Any:
    """The class or the module that one of the names in `HOMES` stands for."""
    return getattr(importlib.import_module(HOMES[name]), name)
