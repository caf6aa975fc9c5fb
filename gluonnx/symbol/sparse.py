"""`mx.sym.sparse`: the operators that MXNet also had for sparse storage."""

from gluonnx.frontend.namespace import namespace as _namespace
from gluonnx.symbol.symbol import call as _call

__getattr__, __dir__ = _namespace(__name__, _call, "_sparse_")
