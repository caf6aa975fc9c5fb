"""Finding the sigmoids that exported files spell out for their accuracy."""

from __future__ import annotations

from dataclasses import replace

from onnx import NodeProto, helper

from gluonnx.converters.onnx_import import protos
from gluonnx.converters.onnx_import.reader import OnnxModel


def with_sigmoids_joined(model: OnnxModel) -> OnnxModel:
    """The model with `Sigmoid` for `1 / (exp(-x) + 1)`, whose gradient is NaN for a low `x`."""
    makers = {node.output[0]: node for node in model.nodes if node.output}

    def is_one(name: str) -> bool:
        return name in model.arrays and model.arrays[name].tolist() == 1

    def joined(node: NodeProto) -> NodeProto:
        inner = node
        for op, count in (("Reciprocal", 1), ("Add", 2), ("Exp", 1), ("Neg", 1)):
            if (protos.op_name(inner), len(inner.input)) != (op, count):
                return node
            x, *others = inner.input
            if not all(map(is_one, others)):
                return node
            inner = makers.get(x, NodeProto())
        return helper.make_node("Sigmoid", [x], node.output, node.name)

    return replace(model, nodes=[*map(joined, model.nodes)])
