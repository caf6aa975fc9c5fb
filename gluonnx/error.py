"""`mx.error`: another home of `MXNetError`."""

from gluonnx.base import MXNetError, refusing

__all__ = ["MXNetError"]
__getattr__ = refusing(__name__)
