"""`mx.contrib.amp`. Libraries import it whether they use it or not; its functions are left out."""

from gluonnx.base import refusing
from gluonnx.contrib.amp import amp

__all__ = ["amp"]
__getattr__ = refusing(__name__)
