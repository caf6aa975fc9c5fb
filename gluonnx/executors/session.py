"""onnxruntime sessions."""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from gluonnx.base import MXNetError
from gluonnx.converters.onnx_writer import mark_external, write_model
from gluonnx.executors import cuda
from gluonnx.executors.resident import Resident
from gluonnx.executors.threads import thread_count
from gluonnx.executors.work import work_of
from gluonnx.ir.dims import Size
from gluonnx.ir.types import FLOAT64, Array
from gluonnx.primitives.program import Program
from gluonnx.transforms.legalize import all_steps

_FATAL_ONLY = 4  # errors are raised, so they need no log line
_WORTH_THREADS, _WORTH_MEMORY = 5e6, 4e9  # multiply-adds
_WITHOUT_COPY = "session.use_external_initializer_file_buffers_directly"
# These change results: of a zero `Pad` before max pooling, and of float64 constants.
_WRONG_OPTIMIZERS = "Pad_Fusion;NoopElimination;FuseReluClip"
_WRONG_FOR_FLOAT64 = ";MatMulScaleFusion;QuickGeluFusion"
_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """A forked child crashes if it destroys a session, whose threads stayed with the parent."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._sess))
    _sessions.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


def session_options(work: float = math.inf, float64: bool = True) -> Any:
    """The settings for a program of that many multiply-adds."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = thread_count() if work > _WORTH_THREADS else 1
    if _WORTH_MEMORY < work < math.inf:
        # A planned block would stay beside the buffers of the first run.
        options.enable_mem_pattern = options.enable_mem_reuse = False
    # Idle workers otherwise spin for some 40 ms, on cores that numpy or the next session wants.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    disabled = _WRONG_OPTIMIZERS + (_WRONG_FOR_FLOAT64 if float64 else "")
    options.add_session_config_entry("optimization.disable_specified_optimizers", disabled)
    return options


def open_session(model: str | bytes, gpu: int | None, options: Any = None) -> Any:
    """An `InferenceSession` for a path or a serialized model, on the device that was asked for."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu is not None:
        providers.insert(0, cuda.provider(gpu))
    try:
        session = onnxruntime.InferenceSession(model, options or session_options(), providers)
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise MXNetError(f"onnxruntime cannot load the graph: {error}") from None
    _sessions.add(session)
    session.disable_fallback()
    if gpu is not None and session.get_providers()[0] != cuda.PROVIDER:
        raise MXNetError(cuda.unavailable(gpu))
    return session


def run_session(
    session: Any, feeds: Mapping[str, Array], outputs: list[str] | None = None
) -> list[Array]:
    try:
        return session.run(outputs, feeds, None)
    except Exception as error:
        raise MXNetError(f"onnxruntime failed: {error}") from None


def _lend(weights: Mapping[str, Array], model: Any, options: Any) -> list[Array]:
    """Let the session read the weights where they are. The result must live as long as it does."""
    buffers: dict[str, Array] = {}
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            array, location = np.ascontiguousarray(weights[tensor.name]), str(len(buffers))
            buffers[location] = array.reshape(-1).view(np.uint8)
            mark_external(tensor, location, 0, array.nbytes)
    lent = [*buffers.values()]
    if lent:
        options.add_session_config_entry(_WITHOUT_COPY, "1")
        options.add_external_initializers_from_files_in_memory([*buffers], lent, [*map(len, lent)])
    return lent


class Session:
    """A legalized program in onnxruntime. Large constants reach it without being serialized."""

    def __init__(self, program: Program, gpu: int | None) -> None:
        model, weights = write_model(program)
        float64 = any(x.dtype == FLOAT64 for step in all_steps(program) for x in step.results)
        options = session_options(work_of(program), float64)
        self._lent = _lend(weights, model, options)
        self._session = open_session(model.SerializeToString(), gpu, options)
        self._core = self._session._sess  # skips checks that take as long as a small run
        self._names = [each.name for each in model.graph.input]
        self._gpu, self._dtypes = gpu, [x.dtype for x in program.outputs]
        self._outputs = [each.name for each in model.graph.output]

    def __call__(self, arrays: Sequence[Any], sizes: Mapping[str, Size]) -> list[Any]:
        """If any input is a `Resident`, so are the outputs, and they stay on the device."""
        if self._gpu is not None and any(isinstance(x, Resident) for x in arrays):
            return self._run_bound(arrays, (cuda.DEVICE, self._gpu))
        return run_session(self._core, dict(zip(self._names, arrays)), self._outputs)

    def _run_bound(self, arrays: Sequence[Any], where: tuple[str, int]) -> list[Resident]:
        inputs = [x if isinstance(x, Resident) else Resident.on_host(x) for x in arrays]
        try:
            binding = self._session.io_binding()
            for name, x in zip(self._names, inputs):
                binding.bind_ortvalue_input(name, x.at(where))
            for name in self._outputs:
                binding.bind_output(name, *where)
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        except Exception as error:
            raise MXNetError(f"onnxruntime failed on gpu({self._gpu}): {error}") from None
        values = binding.get_outputs()
        return [Resident.on_device(x, dtype, where) for x, dtype in zip(values, self._dtypes)]
