"""Refusing ONNX graphs that break the format's rules, before anything translates or runs them.

onnx's own checker is not used: it also refuses models that run well, such as those whose nodes are
out of order or whose outputs have no declared shape.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from gluonnx.base import MXNetError, listed
from gluonnx.converters.onnx_import import protos
from gluonnx.ir.graph import topological_order
from gluonnx.ir.types import Array

MOST_NODES = 2_000_000  # after inlining, which a few nested functions can make endless
_REMEDY = "export the model again"
# Outside these bounds a whole number means nothing, and onnxruntime may end the process on it.
_BOUNDS = {
    name: bounds
    for bounds, names in {
        (0, 1): """
            align_corners antialias ceil_mode count_include_pad exclude_outside exclusive fmod
            interleaved inverse keepdims largest noop_with_empty_axes onesided periodic reverse
            select_last_index sorted training_mode
        """,
        (0, 3): "qk_matmul_output_mode",
        (0, math.inf): "batch_axis batch_dims block_size rotary_embedding_dim time_axis",
        (1, math.inf): """
            K N bits blocksize dilations group groups hidden_size kernel_shape kv_num_heads
            num_groups num_heads num_outputs num_scan_inputs offset_group output_height output_width
            p pooled_shape qkv_hidden_sizes size strides
        """,
    }.items()
    for name in names.split()
}
# The same for inputs, by position: each takes one number, of at least this.
_SCALARS = {
    **dict.fromkeys([("STFT", 1), ("STFT", 3), ("DFT", 1)], 1),
    **dict.fromkeys([("Loop", 0), ("Loop", 1), ("If", 0)], -math.inf),
    **dict.fromkeys([("SequenceAt", 1), ("SequenceErase", 1), ("SequenceInsert", 2)], -math.inf),
}
_MAY_BE_ZERO = {("RotaryEmbedding", "num_heads"), ("Attention", "kv_num_heads")}  # for "inferred"


def _damaged(node: NodeProto, cause: str) -> MXNetError:
    name = node.name or next(iter(node.output), "")
    return MXNetError(f"the graph is damaged: {node.op_type:.80} {name!r:.120} {cause}; {_REMEDY}")


def check_nodes(
    nodes: Iterable[NodeProto], opsets: protos.Opsets, arrays: Mapping[str, Array]
) -> None:
    """Each node, in subgraphs too, must fit its operator's definition."""
    for node in protos.nested(nodes):
        if protos.domain_of(node) not in opsets:
            raise _damaged(node, f"is of the domain {node.domain!r:.80}, which has no opset")
        own = protos.schema_of(node, opsets)
        if schema := own or (protos.domain_of(node) and protos.runtime_schema_of(node)):
            for cause in (*_faults(node, schema), *_senseless(node, arrays)):
                raise _damaged(node, cause)


def _senseless(node: NodeProto, arrays: Mapping[str, Array]) -> Iterator[str]:
    numbers = {x.name: [x.i] if x.type == AttributeProto.INT else x.ints for x in node.attribute}
    for name in numbers.keys() & _BOUNDS:
        low, high = _BOUNDS[name]
        low = 0 if (node.op_type, name) in _MAY_BE_ZERO else low
        for number in (each for each in numbers[name] if not low <= each <= high):
            allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            yield f"has {number} in its attribute {name!r}, which must be {allowed}"
    for position, name in enumerate(node.input):
        least = _SCALARS.get((node.op_type, position))
        x = arrays.get(name)
        if least is not None and x is not None and (x.size != 1 or x.item() < least):
            yield f"needs one number{' above 0' * (least > 0)} in its input {name!r:.120}"
    if node.op_type == "TfIdfVectorizer":
        pools = (len(x.ints) + len(x.strings) for x in node.attribute if x.name.startswith("pool_"))
        spans = enumerate(itertools.pairwise([*numbers.get("ngram_counts", ()), sum(pools)]), 1)
        if sum((b - a) // n for n, (a, b) in spans) > len(numbers.get("ngram_indexes", ())):
            yield "has more n-grams than 'ngram_indexes' has places for"


def _faults(node: NodeProto, schema: Any) -> Iterator[str]:
    ends = (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    )
    for what, names, formal, least, most in ends:
        if not least <= len(names) <= most:
            bound = f"at least {least}" if len(names) < least else f"at most {most}"
            yield f"has {len(names)} {what}s, but takes {bound}"
        for name, each in zip(names, formal):
            if not name and each.option.name == "Single":
                yield f"lacks its {what} {each.name!r}"
    given = {each.name: each.type for each in node.attribute}
    for name, each in schema.attributes.items():
        if name not in given and each.required:
            yield f"lacks the attribute {name!r}"
        elif given.get(name, each.type.value) != each.type.value:
            kind = AttributeProto.AttributeType.Name(each.type.value).lower()
            yield f"has an attribute {name!r} that is not of the type {kind}"


def check_functions(model: onnx.ModelProto) -> None:
    """Inlining must come to an end."""
    bodies: dict[protos.FunctionKey | None, Any] = {
        protos.function_key(each): each.node for each in model.functions
    }
    bodies[None] = model.graph.node
    callees = {
        key: [x for node in protos.nested(body) if (x := protos.function_key(node)) in bodies]
        for key, body in bodies.items()
    }
    counts: dict[protos.FunctionKey | None, int] = {}
    for key in topological_order(bodies, callees.__getitem__):
        if key and not all(callee in counts for callee in callees[key]):
            raise MXNetError(f"the function {key[1]!r:.120} calls itself, which ONNX forbids")
        own = sum(1 for _ in protos.nested(bodies[key]))
        counts[key] = own + sum(counts[callee] for callee in callees[key])
    if counts[None] > MOST_NODES:
        raise MXNetError(f"the model's own functions expand to more than {MOST_NODES:,} nodes")


def running_order(graph: onnx.GraphProto) -> list[int]:
    """The positions of the nodes, each after those that make what it reads."""
    nodes = [*graph.node]
    makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    needs = [*map(protos.reads, nodes)]
    order = topological_order(
        range(len(nodes)), lambda i: [makers[name] for name in needs[i] if name in makers]
    )
    known = {each.name for each in graph.input}
    if len(known) < len(graph.input) or "" in known:
        raise MXNetError(f"the graph is damaged: its inputs lack names of their own; {_REMEDY}")
    for i in order:
        if missing := [name for name in needs[i] if name not in known]:
            cause = "in a cycle" if missing[0] in makers else "which nothing produces"
            raise _damaged(nodes[i], f"reads {listed(missing[:1])}, {cause}")
        if repeated := known.intersection(nodes[i].output) - {""}:
            raise _damaged(nodes[i], f"defines {listed(repeated)} again")
        known.update(nodes[i].output)
    if missing := [each.name for each in graph.output if each.name not in known or not each.name]:
        raise MXNetError(
            f"the graph is damaged: nothing produces the output {listed(missing)}; {_REMEDY}"
        )
    return order
