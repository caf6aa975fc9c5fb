"""The flag by which libraries ask whether automatic mixed precision is on. It never is."""

from gluonnx.base import refusing

__all__: list[str] = []
__getattr__ = refusing(__name__)

_amp_initialized = False
