"""Running operators on arrays, and putting them on the tape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.buffer import Buffer
from gluonnx.base import ArgumentError, MXNetError, as_list, located
from gluonnx.context import Context, usable_context
from gluonnx.execution import eager
from gluonnx.execution.tape import Operation
from gluonnx.execution.training import Blend
from gluonnx.frontend.namespace import arrange_inputs, split_arguments
from gluonnx.ir.mode import mode
from gluonnx.ir.types import Array
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.ops.registry import Operator, find, refusal
from gluonnx.primitives.program import REFUSALS, array_of
from gluonnx.primitives.tensor import Tensor
from gluonnx.transforms.decompose import Subgraph

# The arguments that can be part of the key of a shortcut.
_PLAIN = {int, float, bool, str, tuple, type, type(None), Context}


def call(op_name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Apply an operator to arrays, with arguments as `mx.nd` takes them."""
    if mode.trace is not None:
        return mode.trace.call(op_name, *args, **kwargs)
    if mode.recording and "_shape_only" not in kwargs:
        return _run(op_name, args, kwargs, None)
    if kwargs and isinstance(kwargs.get("out"), NDArray):
        out, result = kwargs.pop("out"), call(op_name, *args, **kwargs)
        return deliver(op_name, result if isinstance(result, list) else [result], out)
    parts: list[Any] = [op_name, mode.training, mode.np_shape]
    data = []
    for x in args:
        if isinstance(x, NDArray):
            data.append(array := x._buffer.host)
            parts += array.shape, array.dtype
        elif type(x) in _PLAIN:
            parts += type(x), x
        else:
            return _run(op_name, args, kwargs, None)
    for name, value in kwargs.items():
        if type(value) not in _PLAIN and not isinstance(value, np.dtype):
            return _run(op_name, args, kwargs, None)
        parts += name, type(value), value
    key = tuple(parts)
    try:
        shortcut = eager.known.get(key)
    except TypeError:  # a tuple holds a list, say
        return _run(op_name, args, kwargs, None)
    if shortcut is None:
        return _run(op_name, args, kwargs, key)
    try:
        return shortcut(args[0] if data else None, data)
    except REFUSALS:  # the long way round says why
        return _run(op_name, args, kwargs, None)


def _shortcut(kernels: eager.Kernels, ctx: Any, cls: Any, shape_only: bool, usual: bool) -> Any:
    """A `usual` operator has inputs and one output."""
    quiet = eager.quiet

    def like_first(like: NDArray, data: list[Array]) -> NDArray:
        return like._wrap(quiet().run(kernels, data)[0], like._ctx)

    def run(like: Any, data: list[Array]) -> Any:
        results = quiet().run(kernels, data)
        if shape_only:
            return results[0].shape
        place = like._ctx if ctx is None and like is not None else usable_context(ctx)
        wrap = (cls or (NDArray if like is None else type(like)))._wrap
        return wrap(results[0], place) if len(results) == 1 else [wrap(x, place) for x in results]

    return like_first if usual and ctx is None and cls is None and not shape_only else run


def _run(op_name: str, args: Sequence[Any], kwargs: dict[str, Any], key: Any) -> Any:
    """Go through the operator's body. With a `key`, a call that keeps coming gets a shortcut."""
    op = find(op_name)
    out, ctx, cls, shape_only, subgraphs = None, None, None, False, []
    if kwargs:
        out, ctx, cls = kwargs.pop("out", None), kwargs.pop("ctx", None), kwargs.pop("_cls", None)
        shape_only = kwargs.pop("_shape_only", False)
        subgraphs = [*map(Subgraph, kwargs.pop("_subgraphs", ()))]
        kwargs.pop("name", None)
    try:
        inputs, attrs = _arguments(op, args, kwargs)
    except MXNetError as error:
        raise located(error, op_name) from None
    values = [x._value() for x in inputs] if mode.recording and not shape_only else []
    tensors = [x.tensor() for x in values] or [prim.constant(x._data) for x in inputs]
    try:
        with np.errstate(all="ignore"):
            results = op(tensors, attrs, subgraphs)
    except REFUSALS as error:
        raise refusal(error, op_name, op.input_names(attrs, len(inputs)), tensors) from None
    plain = key is not None and out is None and not subgraphs
    if (
        plain
        and all(x is given for x, given in zip(inputs, args))
        and (kernels := eager.learn(key, op, attrs, tensors))
    ):
        usual = bool(inputs) and len(results) == 1
        eager.known[key] = _shortcut(kernels, ctx, cls, shape_only, usual)
    if shape_only:
        return results[0].shape
    results, blends = (
        _keep_state(op, attrs, inputs, results) if op.aux or op.mutates else (results, [])
    )
    like = inputs[0] if inputs else None
    ctx = like._ctx if ctx is None and like is not None else usable_context(ctx)
    cls = cls or (NDArray if like is None else type(like))
    outputs = [cls._wrap(x, ctx) for x in _unshared(results, tensors)]
    if any(x.entry for x in values):
        entry = Operation(values, [x._buffer for x in outputs], tensors, results, blends)
        for position, output in enumerate(outputs):
            output._track(entry, position)
    if out is not None:
        return deliver(op_name, outputs, out)
    return outputs[0] if len(outputs) == 1 else outputs


NDArray._call = staticmethod(call)  # type: ignore[method-assign]


def _arguments(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[NDArray], dict[str, Any]]:
    inputs, named = split_arguments(op, args, kwargs)
    count = len(inputs) + len(named)
    if "num_args" in op.parsers:
        kwargs.setdefault("num_args", count)
    attrs = op.parse(kwargs)
    names = op.input_names(attrs, count)
    if named or len(inputs) != len(names) or not all(isinstance(x, NDArray) for x in inputs):
        inputs = arrange_inputs(op, names, inputs, named)
        ctx = next((x._ctx for x in inputs if isinstance(x, NDArray)), None)
        for name, x in zip(names, inputs):
            if x is None and name not in op.labels:
                raise ArgumentError(f"the input {name} is missing")
            if x is not None and not hasattr(x, "_as_array"):
                raise ArgumentError(f"{name} must be an NDArray, not {type(x).__name__}")
        inputs = [x._as_array(ctx) for x in inputs if x is not None]
    return inputs, attrs


def _keep_state(
    op: Operator, attrs: dict[str, Any], inputs: list[NDArray], results: list[Tensor]
) -> tuple[list[Tensor], list[Blend]]:
    """Overwrite the inputs that the operator writes. Gives its outputs, and its statistics."""
    names, count = op.input_names(attrs, len(inputs)), len(op.output_names(attrs))
    outputs, extra = results[:count], [*map(array_of, results[count:])]
    if op.aux:
        averages = (inputs[names.index(name)]._buffer for name in op.aux)
        return outputs, [Blend(x, Buffer(y), attrs["momentum"]) for x, y in zip(averages, extra)]
    written = op.mutates(attrs) if callable(op.mutates) else map(names.index, op.mutates)
    for value, position in zip(extra, written):
        inputs[position]._overwrite(value)
    return outputs, []


def _unshared(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> Iterator[Array]:
    """The results in contiguous memory that they share with nothing else."""
    others = [*map(array_of, inputs)]
    for data in map(array_of, results):
        if data.base is None:
            shared = any(data is other for other in others)
        else:
            shared = any(np.may_share_memory(data, other) for other in others)
        is_own = len(results) == 1 and not shared  # several may overlap each other
        is_plain = data.flags.c_contiguous and data.flags.writeable
        yield data if is_own and is_plain else np.array(data, order="C")


def deliver(op_name: str, results: Sequence[NDArray], out: Any) -> Any:
    """Write the results into `out`, an array or a list of them, and return that."""
    targets = as_list(out)
    if len(targets) != len(results):
        raise ArgumentError(f"{op_name} has {len(results)} outputs, but `out` has {len(targets)}")
    for target, result in zip(targets, results):
        target._become(result)
    return out
