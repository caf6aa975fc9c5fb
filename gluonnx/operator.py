"""Operators written in Python, for `mx.nd.Custom` and `mx.sym.Custom`."""

from __future__ import annotations

import contextlib
import functools
import typing
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gluonnx.base import ArgumentError, MXNetError, refusing
from gluonnx.context import Context, current_context
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.types import DTYPES, Array, Type, as_dtype
from gluonnx.ndarray.ndarray import NDArray, array_class
from gluonnx.ops import custom
from gluonnx.ops.dtypes import Known
from gluonnx.ops.registry import find, operators

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "OperatorArguments",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]
__getattr__ = refusing(__name__)

Arrays = list[NDArray]
PropClass = TypeVar("PropClass", bound=Callable[..., "CustomOpProp"])


class CustomOp:
    """The computation of a custom operator. Its results start as zeros."""

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        """Fill `out_data`, with `assign`. The states in `aux` may be changed."""

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        """Fill `in_grad`, with `assign`."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Write `src` to `dst`, add it or leave it out, as `req` says."""
        if req not in ("null", "write", "inplace", "add"):
            raise ArgumentError(f"req is {req!r}, but must be null, write, inplace or add")
        if req != "null":
            before = dst.copy() if req == "add" else None
            dst[...] = src
            if before is not None:
                dst[...] = dst + before


class CustomOpProp:
    """What a custom operator takes and gives. The constructor gets its attributes as strings."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """The names of further inputs, which have no gradient and may be changed."""
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Any]:
        """The shapes of the inputs, outputs and states. By default outputs are like input 0."""
        return in_shape, (in_shape[0],) * len(self.list_outputs()), ()

    def infer_type(self, in_type: list[Any]) -> Sequence[Any]:
        """The dtypes of the inputs, outputs and states. By default those follow input 0."""
        others = self.list_outputs(), self.list_auxiliary_states()
        return in_type, *([in_type[0]] * len(names) for names in others)

    def infer_storage_type(self, in_stype: list[str]) -> Sequence[list[str]]:
        """Every array is dense, so this is never asked."""
        others = self.list_outputs(), self.list_auxiliary_states()
        return in_stype, *(["default"] * len(names) for names in others)

    def infer_storage_type_backward(
        self,
        ograd_stype: list[str],
        in_stype: list[str],
        out_stype: list[str],
        igrad_stype: list[str],
        aux_stype: list[str],
    ) -> Sequence[list[str]]:
        """Every array is dense, so this is never asked."""
        groups = ograd_stype, in_stype, out_stype, igrad_stype, aux_stype
        return tuple(["default"] * len(group) for group in groups)

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """What `backward` reads. It is given everything, so this is never asked."""
        return [*(out_grad if self.need_top_grad_ else ()), *in_data, *out_data]

    def create_operator(
        self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[int]
    ) -> CustomOp:
        """The `CustomOp` for inputs of these shapes and dtype codes."""
        return CustomOp()


def register(reg_name: str) -> Callable[[PropClass], PropClass]:
    """A decorator that makes a `CustomOpProp` the operator `Custom(op_type=reg_name)`."""

    def decorate(prop_class: PropClass) -> PropClass:
        custom.REGISTERED[reg_name] = functools.partial(_Definition, reg_name, prop_class)
        return prop_class

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of the built-in operators, aliases included."""
    return sorted(operators())


class OperatorArguments(NamedTuple):
    """The number, the names and the descriptions of an operator's inputs and attributes."""

    narg: int
    names: list[str]
    types: list[str]


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """The inputs of a built-in operator, and then its attributes."""
    op = find(op_name)
    hints = typing.get_type_hints(op.body)
    described = dict.fromkeys(op.declared_inputs, "NDArray-or-Symbol")
    for name, parameter in op.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            described[name] = "NDArray-or-Symbol[]"
        elif name in op.parsers:
            kind = parameter.annotation
            if typing.get_origin(hints[name]) is typing.Literal:
                kind = f"{{{', '.join(map(repr, sorted(typing.get_args(hints[name]))))}}}"
            need = f"optional, default={op.defaults[name]!r}" if name in op.defaults else "required"
            described[name] = f"{kind}, {need}"
    return OperatorArguments(len(described), [*described], [*described.values()])


@contextlib.contextmanager
def _user_code(name: str, method: str, training: bool | None = None) -> Iterator[None]:
    """Run the user's code imperatively and unrecorded, whatever graph is being built or run."""
    training = mode.training if training is None else training
    try:
        outside = dict.fromkeys(("trace", "equations", "hints"))
        with switched(building=False, recording=False, training=training, **outside):
            yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise MXNetError(f"{method} of the custom operator {name!r} raised {cause}") from error


class _Definition:
    """A `CustomOpProp`, in the terms of `gluonnx.ops.custom`."""

    def __init__(
        self, name: str, prop_class: Callable[..., CustomOpProp], attrs: Mapping[str, str]
    ) -> None:
        self.name = name
        with _user_code(name, "the constructor"):
            self.prop = prop_class(**attrs)
            self.arguments: Sequence[str] = list(self.prop.list_arguments())
            self.outputs: Sequence[str] = list(self.prop.list_outputs())
            self.states: Sequence[str] = list(self.prop.list_auxiliary_states())
        if not self.outputs:
            raise ArgumentError(f"the custom operator {name!r} must have at least one output")

    def _inferred(self, method: str, given: list[Any], convert: Callable[[Any], Any]) -> Any:
        with _user_code(self.name, method):
            groups = [[*map(convert, group)] for group in getattr(self.prop, method)(given)]
        groups += [[]] * (3 - len(groups))
        counts = [*map(len, (self.arguments, self.outputs, self.states))]
        if [*map(len, groups)] != counts:
            raise ArgumentError(
                f"{method} of the custom operator {self.name!r} must return lists of lengths "
                f"{counts}, for its arguments, outputs and states"
            )
        return groups[0] + groups[2], groups[1]

    def shapes(self, arguments: custom.Shapes) -> tuple[custom.Shapes, custom.Shapes]:
        return self._inferred("infer_shape", [*map(list, arguments)], lambda x: [*map(int, x)])

    def dtypes(self, arguments: Known) -> tuple[Known, Known]:
        given = [None if dtype is None else dtype.type for dtype in arguments]
        return self._inferred("infer_type", given, lambda x: None if x is None else as_dtype(x))

    def callback(self, outputs: Sequence[Type]) -> _Callback:
        return _Callback(self, outputs)


class _Ticket:
    """Reserves a `CustomOp`, which may keep things for its `backward`, until that has run."""

    def __init__(self, op: CustomOp, release: Callable[[CustomOp], None]) -> None:
        self.op = op
        self.release = weakref.finalize(self, release, op)


class _Callback:
    """The `CustomOp`s of one node: a single one, unless runs overlap."""

    def __init__(self, definition: _Definition, outputs: Sequence[Type]) -> None:
        self.outputs, self.arguments = outputs, len(definition.arguments)
        self._name, self._prop = definition.name, definition.prop
        self._training, self._class = mode.training, array_class(mode.np_array)
        self._idle: list[CustomOp] = []

    def _reserve(self, arguments: Sequence[Array]) -> _Ticket:
        with contextlib.suppress(IndexError):
            return _Ticket(self._idle.pop(), self._idle.append)
        shapes = [list(x.shape) for x in arguments]
        codes = [DTYPES.index(x.dtype) for x in arguments]
        with _user_code(self._name, "create_operator"):
            op = self._prop.create_operator(current_context(), shapes, codes)
        return _Ticket(op, self._idle.append)

    def _copies(self, arrays: Sequence[Array]) -> Arrays:
        return [self._class._wrap(np.array(x, order="C"), current_context()) for x in arrays]

    def _run(self, method: str, op: CustomOp, inputs: Sequence[Array], **given: Any) -> None:
        data = self._copies(inputs[: self.arguments])
        states = self._copies(inputs[self.arguments :])
        with _user_code(self._name, method, self._training):
            getattr(op, method)(in_data=data, aux=list(states), **given)
        for stored, state in zip(inputs[self.arguments :], states):
            np.copyto(stored, state._data)

    def forward(self, inputs: Sequence[Array]) -> tuple[list[Array], _Ticket]:
        ticket = self._reserve(inputs[: self.arguments])
        outputs = self._copies([np.zeros(*each) for each in self.outputs])
        options = {"is_train": self._training, "req": ["write"] * len(outputs)}
        self._run("forward", ticket.op, inputs, out_data=list(outputs), **options)
        return [x.asnumpy() for x in outputs], ticket

    def backward(
        self,
        ticket: _Ticket,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        heads: Sequence[Array],
    ) -> list[Array]:
        grads = self._copies([*map(np.zeros_like, inputs[: self.arguments])])
        given = {"out_data": self._copies(outputs), "out_grad": self._copies(heads)}
        self._run(
            "backward", ticket.op, inputs, req=["write"] * len(grads), in_grad=grads[:], **given
        )
        ticket.release()
        return [x.asnumpy() for x in grads]
