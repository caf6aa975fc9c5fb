"""`mx.sym`: symbols, and every operator as a function that adds to their graph."""

from __future__ import annotations

from gluonnx.frontend.mirror import mirror as _mirror
from gluonnx.frontend.namespace import namespace as _namespace
from gluonnx.symbol import _internal, contrib, image, linalg, op, random, sparse
from gluonnx.symbol.arraylike import constant as array
from gluonnx.symbol.compose import Group, Variable, load, load_json, var
from gluonnx.symbol.symbol import Symbol
from gluonnx.symbol.symbol import call as _call

np = numpy = _mirror(__name__, "numpy", symbols=True)
npx = numpy_extension = _mirror(__name__, "numpy_extension", symbols=True)

_OWN = "Group Symbol Variable array contrib image linalg load load_json op random sparse var"
__getattr__, __dir__ = _namespace(
    __name__, _call, own=[*_OWN.split(), "np", "npx", "numpy", "numpy_extension"]
)
