"""`mx.test_utils`: comparisons, random inputs and gradient checks for tests of MXNet code."""

from __future__ import annotations

import json
import logging
import numbers
import os
import platform
import sys
import time
import traceback
from collections import OrderedDict
from contextlib import contextmanager

import numpy as np
import numpy.random as rnd
import numpy.testing as npt

import gluonnx as mx
from gluonnx.base import refusing
from gluonnx.context import Context, current_context
from gluonnx.ndarray.ndarray import array
from gluonnx.runtime import Features
from gluonnx.symbol.symbol import Symbol
from gluonnx.test_utils import (
    agreement,
    comparing,
    datasets,
    distributions,
    inputs,
    references,
    setting,
    symbols,
)
from gluonnx.test_utils.agreement import *
from gluonnx.test_utils.comparing import *
from gluonnx.test_utils.datasets import *
from gluonnx.test_utils.distributions import *
from gluonnx.test_utils.inputs import *
from gluonnx.test_utils.references import *
from gluonnx.test_utils.setting import *
from gluonnx.test_utils.symbols import *
from gluonnx.util import get_cuda_compute_capability, getenv, setenv, use_np

# Test files get these too from `import *` of MXNet's module, and use them without an import.
__all__ = [
    "Context",
    "Features",
    "OrderedDict",
    "Symbol",
    "array",
    "contextmanager",
    "current_context",
    "get_cuda_compute_capability",
    "getenv",
    "json",
    "logging",
    "mx",
    "np",
    "npt",
    "numbers",
    "os",
    "platform",
    "rnd",
    "setenv",
    "sys",
    "time",
    "traceback",
    "use_np",
]
for _part in (agreement, comparing, datasets, distributions, inputs, references, setting, symbols):
    __all__ += _part.__all__
__getattr__ = refusing(__name__)
