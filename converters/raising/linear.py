"""Matrix products, and the steps that are whole MXNet layers already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gluonnx import primitives as prim
from gluonnx.base import UnsupportedError
from gluonnx.converters.raising.builder import Builder, held_dtype, raises
from gluonnx.converters.raising.layers import named_after
from gluonnx.converters.raising.limits import missing_form
from gluonnx.ir.graph import Entry, Graph
from gluonnx.ir.types import FLOAT64, DType
from gluonnx.ops.nodes import call_of
from gluonnx.primitives import Tensor
from gluonnx.primitives.program import array_of


def is_dense(weight: Tensor) -> bool:
    return weight.array is not None and weight.ndim == 2 and weight.dtype.kind == "f"


def fully_connected(builder: Builder, x: Tensor, weight: Tensor, *bias: Tensor) -> Entry:
    rows = named_after(prim.swap_axes(weight, 0, 1), weight)
    options = {"num_hidden": weight.shape[1], "no_bias": not bias, "flatten": False}
    return builder.op("FullyConnected", x, rows, *bias, **options)


@raises("MatMul")
def _matmul(builder: Builder, out: Tensor, a: Tensor, b: Tensor) -> Entry | Tensor:
    if a.dtype.kind != "f":
        return prim.cast(prim.matmul(prim.cast(a, FLOAT64), prim.cast(b, FLOAT64)), a.dtype)
    if is_dense(b):
        return fully_connected(builder, a, b)
    if b.ndim == 2:
        return builder.op("dot", a, b)
    batch = out.shape[:-2]
    return builder.op("batch_dot", *(prim.expand(x, batch + x.shape[-2:]) for x in (a, b)))


@raises("Gemm")
def _gemm(
    builder: Builder,
    out: Tensor,
    a: Tensor,
    b: Tensor,
    *bias: Tensor,
    transA: int = 0,
    transB: int = 0,
) -> Entry | Tensor:
    rows, columns = prim.swap_axes(a, 0, 1) if transA else a, out.shape[1]
    if not isinstance(columns, int) or a.dtype.kind != "f":
        return sum(bias, prim.matmul(rows, prim.swap_axes(b, 0, 1) if transB else b))
    weight = b if transB else named_after(prim.swap_axes(b, 0, 1), b)
    if any(x.shape != (columns,) for x in bias):
        return sum(bias, prim.gemm(rows, weight, transB=1))
    return builder.op("FullyConnected", rows, weight, *bias, num_hidden=columns, no_bias=not bias)


def _undilated(weight: Tensor, attrs: Mapping[str, Any]) -> tuple[Tensor, Mapping[str, Any]]:
    """MXNet gets dilated deconvolutions wrong, so the gaps go into the kernel as zeros."""
    steps = attrs["dilate"]
    if max(steps) == 1:
        return weight, attrs
    spans = tuple((size - 1) * step + 1 for size, step in zip(weight.shape[2:], steps))
    gaps = {axis: slice(None, None, step) for axis, step in enumerate(steps, 2)}
    weight = named_after(prim.unslice(weight, (*weight.shape[:2], *spans), gaps), weight)
    return weight, {**attrs, "kernel": spans, "dilate": (1,) * len(steps)}


@raises("Layer")
def _layer(
    builder: Builder,
    out: Any,
    *inputs: Tensor,
    op: str,
    attrs: Mapping[str, Any],
    subgraphs: Sequence[Graph] | None = None,
) -> list[Entry]:
    """Only a node that was MXNet's from the start comes with `subgraphs`, and stays as it was."""
    kept = subgraphs is not None
    if op == "Deconvolution" and not kept:
        weight, attrs = _undilated(inputs[1], attrs)
        inputs = (inputs[0], weight, *inputs[2:])

    def passed(x: Tensor) -> DType:
        """MXNet's CPU layers lack float16."""
        return x.dtype if kept else held_dtype(x.dtype)

    entries = [builder.cast(builder[x], held_dtype(x.dtype), passed(x)) for x in inputs]
    node = replace(builder.op(op, *entries, **attrs).node, subgraphs=tuple(subgraphs or ()))
    call = call_of(node)
    if not kept and (lack := missing_form(node)):
        raise UnsupportedError(lack)
    for position, (name, x) in enumerate(zip(call.inputs, inputs)):
        if name in call.operator.aux:  # MXNet writes to these, so they are shared with nothing
            array = array_of(x).astype(passed(x))
            entries[position] = builder.variable(array, x.name or f"{builder.scope}_{name}")
    counted = {"num_args": str(len(inputs))} if "num_args" in call.operator.parsers else {}
    node = replace(node, attrs={**counted, **node.attrs}, inputs=tuple(entries))
    outs = enumerate(out if isinstance(out, list) else [out])
    return [builder.cast(Entry(node, i), passed(x), held_dtype(x.dtype)) for i, x in outs]
