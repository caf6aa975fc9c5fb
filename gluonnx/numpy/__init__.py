"""`mx.np`: arrays and functions with numpy's conventions, autograd, and float32 by default."""

from gluonnx.base import refusing
from gluonnx.numpy import (
    _internal,
    constants,
    creation,
    elementwise,
    fallback,
    linalg,
    multiarray,
    products,
    random,
    reductions,
    selection,
    shapes,
)
from gluonnx.numpy.constants import *
from gluonnx.numpy.creation import *
from gluonnx.numpy.elementwise import *
from gluonnx.numpy.fallback import *
from gluonnx.numpy.multiarray import *
from gluonnx.numpy.multiarray import _Symbol
from gluonnx.numpy.products import *
from gluonnx.numpy.reductions import *
from gluonnx.numpy.selection import *
from gluonnx.numpy.shapes import *

__all__ = ["linalg", "random"]
__all__ += constants.__all__
__all__ += creation.__all__
__all__ += elementwise.__all__
__all__ += fallback.__all__
__all__ += multiarray.__all__
__all__ += products.__all__
__all__ += reductions.__all__
__all__ += selection.__all__
__all__ += shapes.__all__

__getattr__ = refusing(__name__)
