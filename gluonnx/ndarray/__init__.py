"""`mx.nd`: arrays, and every operator as a function that runs at once."""

from __future__ import annotations

from gluonnx.frontend.mirror import mirror as _mirror
from gluonnx.frontend.namespace import namespace as _namespace
from gluonnx.ndarray import _internal, contrib, image, linalg, op, random, sparse, utils
from gluonnx.ndarray.cached_op import CachedOp
from gluonnx.ndarray.exchange import (
    from_dlpack,
    from_numpy,
    to_dlpack_for_read,
    to_dlpack_for_write,
)
from gluonnx.ndarray.ndarray import _DTYPE_MX_TO_NP, _DTYPE_NP_TO_MX, NDArray, array
from gluonnx.ndarray.ndarray import call as _call
from gluonnx.ndarray.utils import load, load_frombuffer, save


def waitall() -> None:
    """Return at once: every operator has finished by the time it returns."""


np = numpy = _mirror(__name__, "numpy", symbols=False)
npx = numpy_extension = _mirror(__name__, "numpy_extension", symbols=False)

_OWN = """
    CachedOp NDArray array contrib from_dlpack from_numpy image linalg load load_frombuffer np npx
    numpy numpy_extension op random save sparse to_dlpack_for_read to_dlpack_for_write utils waitall
"""
__getattr__, __dir__ = _namespace(__name__, _call, own=_OWN.split())
