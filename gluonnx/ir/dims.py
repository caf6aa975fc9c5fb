"""Symbolic dimensions: integer polynomials over names, floor divisions, minima and maxima.

Arithmetic gives a plain `int` whenever the result is constant, so code that works on sizes needs
no second path for static shapes. `==` compares expressions, and an order comparison that the
bounds do not settle raises `DynamicShapeError`, unless `mode.hints` answers it under a guard.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

from gluonnx.base import DynamicShapeError
from gluonnx.ir.mode import mode

Bounds = tuple[float, float]
_FUNCTIONS: dict[str, Callable[..., int]] = {"floor": operator.floordiv, "min": min, "max": max}


class Atom:
    """A factor that a polynomial cannot take apart: a `symbol`, `floor`, `min` or `max`."""

    __slots__ = ("args", "bounds", "kind", "source", "text")

    def __init__(self, kind: str, text: str, args: Shape, bounds: Bounds) -> None:
        self.kind, self.text, self.args, self.bounds = kind, text, args, bounds
        self.source: Any = None  # for a size that depends on data, the tensor that has it

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]


class Dim:
    """A size that is known only when the graph runs."""

    __slots__ = ("terms", "text")
    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda t: _rank(t[0]), reverse=True))
        self.text = "+".join(_spell(*term) for term in self.terms.items()).replace("+-", "-")

    @property
    def atom(self) -> Atom | None:
        """The single atom that this dimension consists of, if it is that simple."""
        (monomial, coefficient), *others = self.terms.items()
        return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.text == other.text

    def __add__(self, other: Size) -> Size:
        if not hasattr(other, "__index__"):
            return NotImplemented
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        if not hasattr(other, "__index__"):
            return NotImplemented
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                monomial = tuple(sorted(left + right))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _size(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if hasattr(other, "__index__") else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __lt__(self, other: Size) -> bool:
        return _is_negative(self - other)

    def __gt__(self, other: Size) -> bool:
        return _is_negative(other - self)

    def __le__(self, other: Size) -> bool:
        return not self > other

    def __ge__(self, other: Size) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        if mode.hints and mode.hints.knows(self):
            return not mode.hints.is_zero(self)
        return self > 0 or self < 0

    def __index__(self) -> NoReturn:
        raise DynamicShapeError(
            f"the size {self.text} must be a fixed number here, but that axis of the shape is "
            "dynamic; give it a fixed size"
        )


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[int | Dim, ...]


def symbol(name: str, least: int = 1) -> Dim:
    """A named size of at least `least`."""
    return Dim({(Atom("symbol", name, (), (least, math.inf)),): 1})


def symbols_in(value: Any) -> Iterator[Atom]:
    """The symbols in a size, or in nested tuples of sizes and other things."""
    if isinstance(value, Dim):
        for monomial in value.terms:
            for atom in monomial:
                yield from (atom,) if atom.kind == "symbol" else symbols_in(atom.args)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from symbols_in(item)


def is_static(value: Any) -> bool:
    """Whether a size, or nested tuples of sizes and other things, holds no `Dim`."""
    if isinstance(value, tuple | list):
        return all(map(is_static, value))
    return not isinstance(value, Dim)


def depends_on_data(value: Any) -> bool:
    """Whether a size, or any in nested tuples, follows from values and not from shapes alone."""
    return any(atom.source is not None for atom in symbols_in(value))


def substitute(value: Any, sizes: Mapping[str, Size]) -> Any:
    """Replace symbols by name in a size, or in nested tuples of sizes and other things."""
    if isinstance(value, Dim):
        return sum(
            coefficient * product(_substitute_atom(atom, sizes) for atom in monomial)
            for monomial, coefficient in value.terms.items()
        )
    if type(value) in (tuple, list):
        return type(value)(substitute(item, sizes) for item in value)
    return value


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    """The number that a size is, given that of each of its symbols."""
    if not isinstance(size, Dim):
        return int(size)
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            if atom.kind == "symbol":
                term *= sizes[atom.text]
            else:
                term *= _FUNCTIONS[atom.kind](*[evaluate(each, sizes) for each in atom.args])
        total += term
    return total


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def surely_less(a: Size, b: Size) -> bool:
    """Whether `a < b` wherever the program may run. Checks on sizes refuse only then."""
    difference = a - b
    if isinstance(difference, Dim) and mode.hints and mode.hints.knows(difference):
        return mode.hints.is_negative(difference)
    return bounds(difference)[1] < 0


def may_be_one(size: Size) -> bool:
    """Whether an axis of this size may turn out to be broadcast."""
    if mode.hints and mode.hints.knows(size):
        return mode.hints.is_zero(size - 1)
    low, high = bounds(size)
    return low <= 1 <= high


def bounds(size: Size) -> Bounds:
    """An interval that holds every value of `size`."""
    if not isinstance(size, Dim):
        return size, size
    low = high = 0.0
    for monomial, coefficient in size.terms.items():
        ends: Iterable[float] = [coefficient]
        for atom in monomial:
            ends = {a * b if a and b else 0 for a in ends for b in atom.bounds}
        low, high = low + min(ends), high + max(ends)
    return low, high


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor` if polynomial division leaves no remainder."""
    lead, factor = next(iter(_terms(divisor).items()))
    quotient: Size = 0
    while size != 0:
        monomial, coefficient = next(iter(_terms(size).items()))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % factor:
            return None
        term = _size({tuple(rest): coefficient // factor})
        quotient, size = quotient + term, size - term * divisor
    return quotient


def _rank(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _spell(monomial: Monomial, coefficient: int) -> str:
    factors = "*".join(atom.text for atom in monomial)
    if not factors:
        return str(coefficient)
    return {1: factors, -1: f"-{factors}"}.get(coefficient, f"{coefficient}*{factors}")


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): operator.index(size)}


def _size(terms: Terms) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _is_negative(size: Size) -> bool:
    low, high = bounds(size)
    if low < 0 <= high:
        if mode.hints and mode.hints.knows(size):
            return mode.hints.is_negative(size)
        operator.index(size)  # raises DynamicShapeError
    return high < 0


def _floor(size: Size, divisor: Size) -> Size:
    """`size // divisor` in one form, so that equal sizes reached in different ways compare equal.

    Whole multiples move out of the floor, common factors cancel, and nested floors merge.
    """
    if isinstance(divisor, Dim):
        quotient = exact_quotient(size, divisor)
        return _floor_atom(size, divisor) if quotient is None else quotient
    if divisor < 0:
        return -size // -divisor
    whole = _size({monomial: c // divisor for monomial, c in _terms(size).items()})
    rest = size - whole * divisor
    if not isinstance(rest, Dim):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    if common > 1:
        return whole + _size({m: c // common for m, c in rest.terms.items()}) // (divisor // common)
    inner = Dim({m: c for m, c in rest.terms.items() if m}).atom
    if inner and inner.kind == "floor" and isinstance(inner.args[1], int):
        return whole + (inner.args[0] + offset * inner.args[1]) // (inner.args[1] * divisor)
    return whole + _floor_atom(rest, divisor)


def _floor_atom(size: Size, divisor: Size) -> Size:
    low, high = bounds(size)
    if isinstance(divisor, Dim):
        low, high = min(low, 0), max(high, 0)
    else:
        low, high = (end if math.isinf(end) else end // divisor for end in (low, high))
    if low == high:
        return int(low)
    parts = (f"({x})" if isinstance(x, Dim) and not x.atom else str(x) for x in (size, divisor))
    return Dim({(Atom("floor", f"floor({'/'.join(parts)})", (size, divisor), (low, high)),): 1})


def _extreme(kind: str, a: Size, b: Size) -> Size:
    """The `min` or `max`: one of the two if the bounds settle it, and else a flattened atom."""
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return a if (high <= 0) == (kind == "min") else b
    members: set[Size] = set()
    for size in (a, b):
        atom = size.atom if isinstance(size, Dim) else None
        members.update(atom.args if atom and atom.kind == kind else [size])
    for size in [*members]:  # max(a, min(a, b)) is a, and so is min(a, max(a, b))
        atom = size.atom if isinstance(size, Dim) else None
        if atom and atom.kind in ("min", "max") and members.intersection(atom.args):
            members.remove(size)
    if len(members) == 1:
        return members.pop()
    args = tuple(sorted(members, key=str))
    pick = min if kind == "min" else max
    lows, highs = zip(*map(bounds, args))
    text = f"{kind}({','.join(map(str, args))})"
    return Dim({(Atom(kind, text, args, (pick(lows), pick(highs))),): 1})


def _substitute_atom(atom: Atom, sizes: Mapping[str, Size]) -> Size:
    if atom.kind == "symbol":
        return sizes[atom.text] if atom.text in sizes else Dim({(atom,): 1})
    first, *others = substitute(atom.args, sizes)
    for other in others:
        first = first // other if atom.kind == "floor" else _extreme(atom.kind, first, other)
    return first
