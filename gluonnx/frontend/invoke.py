"""Running operators on arrays, and putting them on the tape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import is_
from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.backends.buffer import Buffer
from gluonnx.base import ArgumentError, MXNetError, as_list, located
from gluonnx.context import Context, usable_context
from gluonnx.execution import eager
from gluonnx.execution.tape import Operation
from gluonnx.execution.training import Blend
from gluonnx.frontend.arguments import arrange_inputs, split_arguments
from gluonnx.frontend.operand import Concrete, Operand
from gluonnx.ir.mode import mode
from gluonnx.ir.types import Array
from gluonnx.ops.registry import Operator, find, refusal
from gluonnx.primitives.program import REFUSALS, array_of
from gluonnx.primitives.tensor import Tensor
from gluonnx.transforms.decompose import Subgraph

ArrayClass = Callable[[], type[Concrete]]

# The arguments that can be part of the key of a known call.
_PLAIN = {int, float, bool, str, tuple, type, type(None), Context}


def run(
    op_name: str, args: Sequence[object], kwargs: dict[str, Any], cls: ArrayClass, numpy: bool
) -> Any:
    """Apply an operator to arrays. The results are of the first one's class, unless `numpy`."""
    if mode.recording and "_shape_only" not in kwargs:
        return _run(op_name, args, kwargs, cls, numpy)
    if kwargs and isinstance(kwargs.get("out"), Concrete):
        out, result = kwargs.pop("out"), run(op_name, args, kwargs, cls, numpy)
        return deliver(op_name, result if isinstance(result, list) else [result], out)
    parts: list[object] = [op_name, mode.training, mode.np_shape]
    data, like = [], None
    for x in args:
        if isinstance(x, Concrete):
            if (array := x._buffer._host) is None:  # a view, or values on a device
                array = x._buffer.host
            data.append(array)
            parts += array.shape, array.dtype
            like = x if like is None else like
        elif type(x) in _PLAIN:
            parts += type(x), x
        else:
            return _run(op_name, args, kwargs, cls, numpy)
    for name, value in kwargs.items():
        if type(value) not in _PLAIN and not isinstance(value, np.dtype):
            return _run(op_name, args, kwargs, cls, numpy)
        parts += name, type(value), value
    key = tuple(parts)
    try:
        kernels = eager.known.get(key)
    except TypeError:  # a tuple holds a list, say
        return _run(op_name, args, kwargs, cls, numpy)
    if kernels is None:
        return _run(op_name, args, kwargs, cls, numpy, key)
    try:
        results = eager.quiet().run(kernels, data)
    except REFUSALS:  # the long way round says why
        return _run(op_name, args, kwargs, cls, numpy)
    if "_shape_only" in kwargs:
        return results[0].shape
    wrap, ctx = (cls() if numpy or like is None else like)._wrap, kwargs.get("ctx")
    ctx = like._ctx if ctx is None and like is not None else usable_context(ctx)
    return wrap(results[0], ctx) if len(results) == 1 else [wrap(x, ctx) for x in results]


def _run(
    op_name: str,
    args: Sequence[object],
    kwargs: dict[str, Any],
    cls: ArrayClass,
    numpy: bool,
    key: tuple[object, ...] = (),
) -> object:
    """Go through the operator's body. With a `key`, a call that keeps coming is learned."""
    op = find(op_name)
    out, ctx, shape_only, subgraphs = None, None, False, []
    if kwargs:
        out, ctx = kwargs.pop("out", None), kwargs.pop("ctx", None)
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
    is_plain = key and out is None and not subgraphs and all(map(is_, inputs, args))
    if is_plain and (kernels := eager.learn(key, op, attrs, tensors)):
        eager.known[key] = kernels
    if shape_only:
        return results[0].shape
    results, blends = (
        _keep_state(op, attrs, inputs, results) if op.aux or op.mutates else (results, [])
    )
    like = inputs[0] if inputs else None
    ctx = like._ctx if ctx is None and like is not None else usable_context(ctx)
    wrap = (cls() if numpy or like is None else like)._wrap
    outputs = [wrap(x, ctx) for x in _unshared(results, tensors)]
    if any(x.entry for x in values):
        entry = Operation(values, [x._buffer for x in outputs], tensors, results, blends)
        for position, output in enumerate(outputs):
            output._track(entry, position)
    if out is not None:
        return deliver(op_name, outputs, out)
    return outputs[0] if len(outputs) == 1 else outputs


def _arguments(
    op: Operator, args: Sequence[object], kwargs: dict[str, Any]
) -> tuple[list[Concrete], dict[str, Any]]:
    given, named = split_arguments(op, args, kwargs)
    attrs = op.parse(kwargs)
    names = op.input_names(attrs, len(given) + len(named))
    arrays = [x for x in given if isinstance(x, Concrete)]
    if not named and len(arrays) == len(given) == len(names):
        return arrays, attrs
    given = arrange_inputs(op, names, given, named)
    for name, x in zip(names, given):
        if x is None and name not in op.labels:
            raise ArgumentError(f"the input {name} is missing")
        if not isinstance(x, Operand | None):
            raise ArgumentError(f"{name} must be an NDArray, not {type(x).__name__}")
    ctx = next((x._ctx for x in given if isinstance(x, Concrete)), None)
    return [x._as_array(ctx) for x in given if isinstance(x, Operand)], attrs


def _keep_state(
    op: Operator, attrs: dict[str, Any], inputs: list[Concrete], results: list[Tensor]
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


def deliver(op_name: str, results: Sequence[Concrete], out: object) -> object:
    """Write the results into `out`, an array or a list of them, and return that."""
    targets = as_list(out)
    if len(targets) != len(results):
        raise ArgumentError(f"{op_name} has {len(results)} outputs, but `out` has {len(targets)}")
    for target, result in zip(targets, results):
        target._become(result)
    return out
