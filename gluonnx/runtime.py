"""`mx.runtime`: which of MXNet's build options hold for gluonnx."""

from __future__ import annotations

import importlib.util
from typing import NamedTuple

from gluonnx.base import ArgumentError, listed
from gluonnx.context import num_gpus

__all__ = ["Feature", "Features", "feature_list"]

_NAMES = """
    CUDA CUDNN NCCL CUDA_RTC TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A
    CPU_AVX CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE LAPACK MKLDNN
    OPENCV CAFFE PROFILER DIST_KVSTORE CXX14 INT64_TENSOR_SIZE SIGNAL_HANDLER DEBUG TVM_OP
"""


class Feature(NamedTuple):
    """A build option of MXNet, and whether gluonnx can do what it stood for."""

    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Every option. Those that only chose MXNet's compilers and libraries are off."""
    on_gpu = num_gpus() > 0
    enabled = {
        "CUDA": on_gpu,
        "CUDNN": on_gpu,
        "LAPACK": True,
        "INT64_TENSOR_SIZE": True,
        "DIST_KVSTORE": importlib.util.find_spec("mpi4py") is not None,
        "OPENCV": importlib.util.find_spec("cv2") is not None,
    }
    return [Feature(name, enabled.get(name, False)) for name in _NAMES.split()]


class Features(dict[str, Feature]):
    """`feature_list` by name."""

    def __init__(self) -> None:
        super().__init__((feature.name, feature) for feature in feature_list())

    def __repr__(self) -> str:
        return repr(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        """Whether the option of this name, in any case, is on."""
        if feature_name.upper() not in self:
            raise ArgumentError(f"there is no feature {feature_name!r}, only {listed(self, 40)}")
        return self[feature_name.upper()].enabled
