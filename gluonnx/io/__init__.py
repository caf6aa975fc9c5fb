"""`mx.io`: iterators over batches, as `mx.mod` takes them."""

from gluonnx.base import refusing
from gluonnx.io import io
from gluonnx.io.io import *  # noqa: F403

__all__ = ["io"]
__all__ += io.__all__
__getattr__ = refusing(__name__)
