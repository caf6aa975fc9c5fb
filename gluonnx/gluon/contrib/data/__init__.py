"""`gluon.contrib.data`: further samplers."""

from gluonnx.base import refusing
from gluonnx.gluon.contrib.data import sampler
from gluonnx.gluon.contrib.data.sampler import IntervalSampler
from gluonnx.left_out import explain_imports

__all__ = ["IntervalSampler", "sampler"]
__getattr__ = refusing(__name__)
explain_imports(__path__)
