"""Guards: what a trace or a program took for granted about the sizes of its inputs.

While one with dynamic axes is built, the sizes of the present call serve as hints. They answer each
question that the symbols leave open, and the answer becomes a guard. Another call may use the
result if its sizes give the same answers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from gluonnx.ir.dims import Dim, Shape, Size, bounds, evaluate, is_static, symbol, symbols_in
from gluonnx.ir.mode import switched
from gluonnx.ir.types import DType, Type

Types: TypeAlias = Sequence[tuple[Shape, DType]]
Comparison: TypeAlias = Callable[[int, int], bool]
Answers: TypeAlias = dict[tuple[Dim, Comparison, bool], None]  # of comparing a size with 0


class Hints:
    """The values of the symbols in the present call. They are active as `mode.hints`."""

    def __init__(self, sizes: Mapping[str, int], answers: Answers) -> None:
        self.sizes, self._answers = sizes, answers
        self.pinned: set[str] = set()

    def knows(self, size: Size) -> bool:
        """False for a size that depends on data, or that inference has yet to find."""
        return all(atom.text in self.sizes for atom in symbols_in(size))

    def _answer(self, size: Size, comparison: Comparison) -> bool:
        answer = comparison(evaluate(size, self.sizes), 0)
        low, high = bounds(size)
        if isinstance(size, Dim) and low <= 0 <= high:
            self._answers[Dim(size.terms), comparison, answer] = None
        return answer

    def is_negative(self, size: Size) -> bool:
        return self._answer(size, operator.lt)

    def is_zero(self, size: Size) -> bool:
        return self._answer(size, operator.eq)

    def axis(self, size: Dim) -> Size:
        """An axis of 0 or 1 as that number, since emptiness and broadcasting change the steps."""
        return self.pin(size) if self.knows(size) and self.is_negative(size - 2) else size

    def pin(self, size: Dim) -> int:
        """The size as a number, which other calls must then have too."""
        value = evaluate(size, self.sizes)
        self.is_zero(size - value)
        self.pinned.add(size.text)
        return value


class Guards:
    """Tells which calls a cached trace or program may serve.

    Attributes:
        types: of the inputs, with a symbol for each dynamic axis.
        state: tells whether the Python state that a trace read is still the same.
    """

    def __init__(self, types: Types) -> None:
        self.types = [Type(*each) for each in types]
        self.is_dynamic = not is_static(self.types)
        self.state: Callable[[], bool] | None = None
        self._answers: Answers = {}
        self._any_size = False

    @classmethod
    def generalizing(cls, types: Types, earlier: Sequence[Types]) -> Guards:
        """With a symbol for each size above 1 that has varied; those that varied alike share it."""
        names: dict[Shape, str] = {}

        def general(*history: Size) -> Size:
            if len(set(history)) == 1 or history[0] < 2:
                return history[0]
            return symbol(names.setdefault(history, f"size{len(names)}"), least=2)

        columns = ([shape for shape, _ in each] for each in zip(types, *earlier))
        return cls([(tuple(map(general, *x)), dtype) for x, (_, dtype) in zip(columns, types)])

    def allow_any_size(self) -> None:
        """For a trace that has read only ranks and dtypes."""
        self._any_size, self.is_dynamic = True, False

    def assuming(self, types: Types) -> AbstractContextManager[None]:
        """A `with` block in which a call of these types answers the questions on sizes."""
        sizes = self.sizes(types) if self.is_dynamic else None
        return switched(hints=Hints(sizes, self._answers) if sizes else None)

    def sizes(self, types: Types) -> dict[str, int] | None:
        """The values of the symbols, or None if the types do not have the form of `self.types`."""
        sizes: dict[str, int] = {}
        for own, given in zip(self.types, types):
            if own == given:
                continue
            if not is_like([own], [given]):
                return None
            for size, value in zip(own.shape, map(int, given[0])):
                if isinstance(size, Dim):
                    if value < 2 or sizes.setdefault(size.text, value) != value:
                        return None
                elif size != value:
                    return None
        return sizes

    def admit(self, types: Types) -> bool:
        if self._any_size:
            return is_like(self.types, types)
        if not self.is_dynamic:
            return self.types == types
        sizes = self.sizes(types)
        return sizes is not None and all(
            comparison(evaluate(size, sizes), 0) is answer
            for size, comparison, answer in [*self._answers]
        )

    def cover(self, other: Guards) -> bool:
        """Whether the other guards are for one shape, which these admit too."""
        return not (other.is_dynamic or other._any_size) and self.admit(other.types)


def is_like(first: Types, second: Types) -> bool:
    """Whether the ranks and the dtypes agree."""
    return all(len(a[0]) == len(b[0]) and a[1] == b[1] for a, b in zip(first, second))
