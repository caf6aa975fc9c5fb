"""`foreach`, `while_loop` and `cond`: Python's own control flow for arrays, a node for symbols."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gluonnx.attribute import AttrScope
from gluonnx.base import ArgumentError, NotTraceable, ShapeError
from gluonnx.frontend.dispatch import Dispatcher
from gluonnx.frontend.namespace import Call, shared
from gluonnx.frontend.nodes import stored_attrs, variable
from gluonnx.frontend.operand import Concrete, Operand, Symbolic, as_symbol
from gluonnx.ir.dims import is_static
from gluonnx.ir.graph import Entry, Graph, Node
from gluonnx.ir.mode import mode
from gluonnx.ir.types import Type
from gluonnx.ops.nodes import SUBGRAPH_NAME, call_of
from gluonnx.transforms.subgraphs import Cut, cut_marked

Layout = list[Any] | None  # nested lists, with None for each array
_GRAPH = Dispatcher(lambda: Concrete, lambda: Symbolic)
_numbers = itertools.count()


class _Scope(AttrScope):
    """A `with` block that marks the nodes made in it as those of one subgraph."""

    def __init__(self, name: str) -> None:
        self._mark = f"{name}{next(_numbers)}"
        super().__init__(**{SUBGRAPH_NAME: self._mark})

    def cut(self, outputs: Sequence[Entry], own: Sequence[Entry] = ()) -> Cut:
        cut = cut_marked(outputs, own, self._mark, by_name=mode.trace is None)
        for node in () if mode.trace is None else cut.graph.nodes:
            if not node.is_variable:
                _check_traceable(node)
        return cut


def _check_traceable(node: Node) -> None:
    op, attrs, _, _ = call_of(node)
    if op.aux and mode.training and not attrs.get("use_global_stats"):
        raise NotTraceable(f"{node!r} updates running statistics inside control flow")
    if op.name == "Custom":
        raise NotTraceable(f"{node!r} calls Python code inside control flow")


def _flatten(value: Any, what: str) -> tuple[list[Any], Layout]:
    if isinstance(value, Symbolic) and len(value._graph.outputs) > 1:
        value = [type(value)([entry]) for entry in value._graph.outputs]
    if isinstance(value, Operand):
        return [value], None
    if not isinstance(value, list | tuple):
        found = type(value).__name__
        raise ArgumentError(f"{what} must be an array or nested lists of arrays, not {found}")
    parts = [_flatten(item, what) for item in value]
    return [x for flat, _ in parts for x in flat], [layout for _, layout in parts]


def _regroup(layout: Layout, flat: Iterator[Any]) -> Any:
    return next(flat) if layout is None else [_regroup(item, flat) for item in layout]


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _is_symbolic(values: Sequence[object]) -> bool:
    return mode.trace is not None or any(isinstance(x, Symbolic) for x in values)


def _symbols(value: Any, what: str) -> tuple[list[Symbolic], Layout]:
    flat, layout = _flatten(value, what)
    return [as_symbol(x, what) for x in flat], layout


def _stand_in(x: Symbolic, name: str, row: bool = False) -> Symbolic:
    """The variable that is `x`, or one row of it, inside a subgraph."""
    if mode.trace is None:
        return type(x)([variable(name, stored_attrs(AttrScope.current.get(None)))])
    shape, dtype = mode.trace.type_of(x._entry)
    if row:
        shape = shape[1:] or (() if mode.np_shape else (1,))
    return type(x)([mode.trace.variable(name, Type(shape, dtype))])


def _check_types(first: Sequence[Symbolic], second: Sequence[Symbolic], what: str) -> None:
    """Arrays may differ where a graph's types cannot, and then a block runs imperatively."""
    if (trace := mode.trace) is None:
        return
    for pair in zip(first, second):
        a, b = (trace.type_of(x._entry) for x in pair)
        differ = any(m != n and is_static((m, n)) for m, n in zip(a.shape, b.shape))
        if differ or a.dtype != b.dtype or len(a.shape) != len(b.shape):
            raise NotTraceable(f"{what} is {a} at one time and {b} at another")


def _entries(symbols: Sequence[Symbolic]) -> list[Entry]:
    return [x._entry for x in symbols]


def _body(
    scope: _Scope, outputs: list[Symbolic], states: list[Symbolic], own: list[Symbolic]
) -> tuple[Cut, int]:
    """A loop's body and the number of its stacked outputs.

    MXNet needs the body to read each of the loop's variables, so the unused ones are outputs too.
    """
    read = set(Graph(_entries([*outputs, *states])).variables)
    stacked = [*outputs, *(x for x in own if x._entry.node not in read)]
    return scope.cut(_entries([*stacked, *states]), _entries(own)), len(stacked)


def _node(
    op: str, cuts: Sequence[Cut], inputs: Sequence[Entry], like: Sequence[Symbolic], **attrs: Any
) -> list[Symbolic]:
    """The outputs of a new node, each of the same class as the symbol at its place in `like`."""
    graphs = [cut.graph for cut in cuts]
    counts = {"num_args": len(inputs) + len(cuts), "num_outputs": len(graphs[-1].outputs)}
    operands = [Symbolic([entry]) for entry in inputs]
    result = _GRAPH.add_node(op, operands, {"_subgraphs": graphs} | counts | attrs)
    entries = [entry for x in _as_list(result) for entry in x._graph.outputs]
    return [type(x)([entry]) for x, entry in zip(like, entries, strict=True)]


def _locations(cuts: Sequence[Cut]) -> tuple[list[Entry], list[list[int]]]:
    """What any of the subgraphs reads, and where among that each finds its variables."""
    inputs = [*dict.fromkeys(entry for cut in cuts for entry in cut.sources)]
    return inputs, [[*map(inputs.index, cut.sources)] for cut in cuts]


def _stack(call: Call, steps: Sequence[list[Any]], length: int) -> Iterator[Any]:
    """Each of the steps' outputs along a new first axis, with zeros up to `length`."""
    if len({len(step) for step in steps}) > 1:
        raise ArgumentError("every step must give the same number of outputs")
    for rows in zip(*steps):
        stacked = call("stack", *rows)
        if missing := length - len(rows):
            like = {"ctx": stacked.context, "dtype": stacked.dtype}
            zeros = call("_zeros", shape=(missing, *stacked.shape[1:]), **like)
            stacked = call("concat", stacked, zeros, dim=0)
        yield stacked


@shared("_contrib_")
def foreach(
    call: Call, body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach"
) -> tuple[Any, Any]:
    """Call `outputs, states = body(rows, states)` for each position on the first axis of `data`.

    Returns the stacked outputs and the last states. Each of these may be nested lists of arrays.
    """
    (scanned, layout), (states, _) = _flatten(data, "data"), _flatten(init_states, "init_states")
    if not scanned:
        raise ArgumentError("data must hold at least one array")
    if _is_symbolic([*scanned, *states]):
        return _foreach_node(body, data, init_states, name)
    lengths = [len(x) for x in scanned]
    if not 0 < lengths[0] <= min(lengths):
        raise ShapeError(f"data has the lengths {lengths}, which must be equal and at least 1")
    steps, current = [], init_states
    for index in range(lengths[0]):
        outputs, current = body(_regroup(layout, (x[index] for x in scanned)), current)
        flat, output_layout = _flatten(outputs, "the body's output")
        steps.append(flat)
    return _regroup(output_layout, _stack(call, steps, len(steps))), current


def _foreach_node(body: Callable[..., Any], data: Any, init_states: Any, name: str) -> Any:
    scanned, layout = _symbols(data, "data")
    start, state_layout = _symbols(init_states, "init_states")
    rows = [_stand_in(x, f"{name}_data{i}", row=True) for i, x in enumerate(scanned)]
    state = [_stand_in(x, f"{name}_state{i}") for i, x in enumerate(start)]
    own = [type(x)([x._entry]) for x in (*rows, *state)]
    with _Scope(name) as scope:
        results, new = body(_regroup(layout, iter(rows)), _regroup(state_layout, iter(state)))
    outputs, output_layout = _symbols(results, "the body's output")
    new, new_layout = _symbols(new, "the body's states")
    if new_layout != state_layout:
        refusal = ArgumentError if mode.trace is None else NotTraceable
        raise refusal("the body of foreach returns its states in other lists than it got them")
    _check_types(start, new, "a state of foreach")
    cut, stacked = _body(scope, outputs, new, own)
    others = [entry for entry in cut.sources if entry not in _entries(own)]
    places = [*map(cut.sources.index, (*_entries(own), *others))]
    results = _node(
        "_foreach",
        [cut],
        [*_entries(scanned), *_entries(start), *others],
        [*outputs, *own[: stacked - len(outputs)], *new],
        num_out_data=stacked,
        in_data_locs=places[: len(rows)],
        in_state_locs=places[len(rows) : len(own)],
        remain_locs=places[len(own) :],
    )
    return _regroup(output_layout, iter(results)), _regroup(state_layout, iter(results[stacked:]))


def _holds(condition: Any) -> bool:
    if getattr(condition, "size", 1) != 1:
        raise ShapeError(f"the condition has shape {condition.shape}, but must have one element")
    return bool(condition)


def _step(func: Callable[..., Any], values: list[Any]) -> tuple[Any, list[Any]]:
    outputs, new = func(*values)
    if len(new := _as_list(new)) != len(values):
        raise ArgumentError(f"func takes {len(values)} loop variables, but returns {len(new)}")
    return [] if outputs is None else outputs, new


@shared("_contrib_")
def while_loop(
    call: Call,
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    """Call `outputs, loop_vars = func(*loop_vars)` for as long as `cond(*loop_vars)` holds.

    Returns the stacked outputs, filled with zeros up to `max_iterations`, and the last variables.
    """
    limit, values = None, _as_list(loop_vars)
    with contextlib.suppress(TypeError, ValueError):
        limit = int(max_iterations)
    if limit is None or not values:
        raise ArgumentError("while_loop needs a loop variable, and a number for max_iterations")
    if _is_symbolic(values):
        outputs, values = _while_node(cond, func, values, limit, name)
    else:
        steps: list[list[Any]] = []
        layout: Layout = []
        while len(steps) < limit and _holds(cond(*values)):
            outputs, values = _step(func, values)
            flat, layout = _flatten(outputs, "func's output")
            steps.append(flat)
        outputs = _regroup(layout, _stack(call, steps, limit))
    return outputs, values if isinstance(loop_vars, list | tuple) else values[0]


def _while_node(
    cond: Callable[..., Any], func: Callable[..., Any], values: list[Any], limit: int, name: str
) -> tuple[Any, Any]:
    start, layout = _symbols(values, "loop_vars")
    own = [_stand_in(x, f"{name}_variable{i}") for i, x in enumerate(start)]

    def arguments() -> list[Any]:
        return _regroup(layout, (type(x)([x._entry]) for x in own))

    with _Scope(f"{name}_cond") as scope:
        condition = cond(*arguments())
    if mode.trace is not None and (limit < 1 or not isinstance(condition, Operand)):
        raise NotTraceable("the number of steps of its while_loop does not depend on an array")
    test = scope.cut([as_symbol(condition, "the result of cond")._entry], _entries(own))
    with _Scope(f"{name}_func") as scope:
        results, new = _step(func, arguments())
    outputs, output_layout = _symbols(results, "func's output")
    new, new_layout = _symbols(new, "func's loop variables")
    if mode.trace is not None and new_layout != layout:
        raise NotTraceable("its while_loop returns its variables in other lists than it got them")
    if len(new) != len(start):
        raise ArgumentError(f"func takes {len(start)} arrays, but returns {len(new)}")
    _check_types(start, new, "a variable of while_loop")
    body, stacked = _body(scope, outputs, new, own)
    inputs, (for_test, for_body) = _locations([test, body])
    outer = dict(zip(_entries(own), _entries(start)))
    results = _node(
        "_while_loop",
        [test, body],
        [outer.get(entry, entry) for entry in inputs],
        [*outputs, *own[: stacked - len(outputs)], *new],
        num_out_data=stacked,
        max_iterations=limit,
        cond_input_locs=for_test,
        func_input_locs=for_body,
        func_var_locs=[*map(body.sources.index, outer)],
    )
    return _regroup(output_layout, iter(results)), _regroup(layout, iter(results[stacked:]))


@shared("_contrib_")
def cond(
    call: Call,
    pred: Any,
    then_func: Callable[[], Any],
    else_func: Callable[[], Any],
    name: str = "cond",
) -> Any:
    """`then_func()` if the single element of `pred` is not zero, and else `else_func()`."""
    if not (isinstance(pred, Operand) and _is_symbolic([pred])):
        return then_func() if _holds(pred) else else_func()
    cuts, sides = [_Scope(f"{name}_pred").cut([as_symbol(pred)._entry])], []
    for function in (then_func, else_func):
        with _Scope(f"{name}_branch") as scope:
            sides.append(_symbols(function(), "the result of a branch"))
        cuts.append(scope.cut(_entries(sides[-1][0])))
    (first, layout), (second, other_layout) = sides
    if mode.trace is not None and layout != other_layout:
        raise NotTraceable("the branches of its cond return different lists")
    if len(first) != len(second):
        raise ArgumentError(f"one branch gives {len(first)} outputs and the other {len(second)}")
    _check_types(first, second, "a result of cond")
    inputs, places = _locations(cuts)
    locations = {f"{part}_input_locs": x for part, x in zip(("cond", "then", "else"), places)}
    return _regroup(layout, iter(_node("_cond", cuts, inputs, first, **locations)))
