"""`mx.sym.op`: the operators alone."""

from gluonnx.frontend.namespace import namespace as _namespace
from gluonnx.symbol.symbol import call as _call

__getattr__, __dir__ = _namespace(__name__, _call)
