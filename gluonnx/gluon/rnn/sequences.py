"""Sequences in their two forms: merged into one tensor, or a list with a tensor for each step."""

from __future__ import annotations

from typing import Any

from gluonnx import ndarray, symbol
from gluonnx.base import ArgumentError
from gluonnx.frontend.operand import is_eager, is_untyped
from gluonnx.gluon.parameter import tensor_types
from gluonnx.ir.mode import mode


def is_merged(sequence: Any) -> bool:
    return isinstance(sequence, tensor_types)


def zero_states(block: Any, like: Any, batch_axis: int) -> list[Any]:
    """The first states of a cell or layer for the input `like`, of its kind and element type."""
    if is_eager(like):
        with like.context:
            size = like.shape[batch_axis]
            return _begin(block, size, ndarray.zeros, like.dtype)
    # Inference finds the batch size, so that one graph serves all.
    return _begin(block, _unknown_size(), symbol.zeros, None if is_untyped(like) else like.dtype)


def _unknown_size() -> int:
    return -1 if mode.np_shape else 0


def _begin(block: Any, batch_size: int, zeros: Any, dtype: Any) -> list[Any]:
    # The element type travels inside `func`, since subclasses' `begin_state` may not take one.
    def typed_zeros(*args: Any, **kwargs: Any) -> Any:
        return zeros(*args, **{"dtype": dtype} | kwargs)

    return block.begin_state(batch_size=batch_size, func=typed_zeros)


class Timeline:
    """Converts between the forms of the sequences in one call of `unroll`.

    Attributes:
        F: `mx.nd` or `mx.sym`, whichever suits the inputs.
        axis: where a merged sequence has its steps.
    """

    def __init__(
        self, length: int | None, inputs: Any, layout: str, valid_length: Any = None
    ) -> None:
        if "T" not in layout or "N" not in layout:
            raise ArgumentError(f"layout is {layout!r}, but needs a T and an N, as in NTC or TNC")
        if not is_merged(inputs) and not inputs:
            raise ArgumentError(f"inputs is {inputs!r}, but must be a tensor or a list of steps")
        self.axis, self._valid_length = layout.index("T"), valid_length
        merged = is_merged(inputs)
        self._sample, self._batch_axis = (inputs, layout.index("N")) if merged else (inputs[0], 0)
        eager = is_eager(self._sample)
        self.F: Any = ndarray if eager else symbol
        found = len(inputs) if not merged else inputs.shape[self.axis] if eager else length
        if length is not None and found != length:
            raise ArgumentError(f"length is {length}, but the {layout} inputs have {found} steps")
        self._length = found

    def first_states(self, cell: Any, given: Any) -> Any:
        if given is not None:
            return given
        if is_eager(self._sample) or is_untyped(self._sample):
            return zero_states(cell, self._sample, self._batch_axis)
        return _begin(cell, _unknown_size(), self._zeros_for_batch, self._sample.dtype)

    def _zeros_for_batch(self, shape: tuple[int, ...], **kwargs: Any) -> Any:
        """Zeros that take their batch size from the inputs.

        A traced `+` broadcasts, and MXNet could not infer a size through that in an exported file.
        """
        if _unknown_size() not in shape:
            return symbol.zeros(shape=shape, **kwargs)
        axis = shape.index(_unknown_size())
        row = symbol.zeros(shape=(*shape[:axis], 1, *shape[axis + 1 :]), **kwargs)
        axes = {"lhs_axes": (axis,), "rhs_axes": (self._batch_axis,)}
        return symbol.broadcast_like(row, self._sample, **axes)

    def steps(self, sequence: Any) -> list[Any]:
        return self._split(sequence, self.axis) if is_merged(sequence) else list(sequence)

    def _split(self, merged: Any, axis: int) -> list[Any]:
        length = merged.shape[axis] if self._length is None else self._length
        parts = self.F.split(merged, axis=axis, num_outputs=length, squeeze_axis=True)
        return [parts] if length == 1 else list(parts)

    def merged(self, sequence: Any) -> Any:
        return sequence if is_merged(sequence) else self.F.stack(*sequence, axis=self.axis)

    def formed(self, sequence: Any, merge: bool | None) -> Any:
        """The sequence merged, as steps, or for None as it is."""
        if merge is None:
            return sequence
        return self.merged(sequence) if merge else self.steps(sequence)

    def _lengths(self) -> dict[str, Any]:
        return {"sequence_length": self._valid_length, "use_sequence_length": True}

    def masked(self, sequence: Any) -> Any:
        """The sequence with zeros after each sample's end; merged, if samples have lengths."""
        if self._valid_length is None:
            return sequence
        return self.F.SequenceMask(self.merged(sequence), axis=self.axis, **self._lengths())

    def last(self, steps: Any) -> Any:
        """Each sample's value at its last valid step."""
        if self._valid_length is None:
            return steps[-1]
        return self.F.SequenceLast(self.F.stack(*steps, axis=0), axis=0, **self._lengths())

    def backwards(self, steps: list[Any]) -> list[Any]:
        """The valid steps of each sample in reverse order; padding stays at the end."""
        if self._valid_length is None:
            return steps[::-1]
        turned = self.F.SequenceReverse(self.F.stack(*steps, axis=0), **self._lengths())
        return self._split(turned, 0)
