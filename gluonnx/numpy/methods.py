"""The methods that the arrays and the symbols of `mx.np` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gluonnx.base import ArgumentError
from gluonnx.context import Context
from gluonnx.frontend.arithmetic import NUMBERS
from gluonnx.frontend.operand import Operand
from gluonnx.numpy import elementwise, products, reductions, selection, shapes
from gluonnx.numpy.dispatch import Result, call, into, require
from gluonnx.numpy.elementwise import binary

# The functions that are methods too, with the array as their first argument.
_FUNCTIONS = {
    products: "dot",
    reductions: "all any argmax argmin cumsum max mean min prod std sum trace var",
    selection: "argsort diagonal nonzero take",
    shapes: "ravel repeat squeeze swapaxes",
}
_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "mod",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
}


class NumpyMethods:
    """numpy's operators and methods. They override those of `mx.nd` that have the same name."""

    __slots__ = ()
    _numpy = True
    _call = call

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __neg__(self) -> Result:
        return call("_npi_negative", self)

    def __pos__(self) -> Result:
        return self.copy()

    def __abs__(self) -> Result:
        return call("_npi_absolute", self)

    def __invert__(self) -> Result:
        return call("_npi_bitwise_not", self)

    def __round__(self, ndigits: int = 0) -> Result:
        return self.round(ndigits)

    def __ceil__(self) -> Result:
        return call("_npi_ceil", self)

    def __floor__(self) -> Result:
        return call("_npi_floor", self)

    def __trunc__(self) -> Result:
        return call("_npi_trunc", self)

    def __matmul__(self, other: Any) -> Result:
        return products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Result:
        return products.matmul(other, self)

    def __imatmul__(self, other: Any) -> Result:
        return products.matmul(self, other, out=self)

    def item(self, *args: Any) -> Any:
        """One element as a Python number."""
        return self.asnumpy().item(*args)

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self.asnumpy().tolist()

    def as_in_ctx(self, ctx: Context) -> Result:
        """The array itself if it is on `ctx`, or else a copy there."""
        return self.as_in_context(ctx)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Result:
        """A copy with another element type; the array itself if it has that type and not `copy`."""
        if isinstance(order, bool):  # where `mx.nd` has `copy`
            order, copy = "K", order
        if (order, casting) != ("K", "unsafe"):
            require(
                "astype", order=(order, "C" if order == "C" else "K"), casting=(casting, "unsafe")
            )
        return super().astype(dtype, copy)  # type: ignore[misc]

    def copy(self, order: str = "C") -> Result:
        require("copy", order=(order, "C"))
        return call("_np_copy", self)

    def reshape(self, *shape: Any, order: str = "C") -> Result:
        """A copy in another shape, given as a tuple or size by size. One size may be -1."""
        if not shape:
            raise ArgumentError("reshape needs a shape")
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def reshape_view(self, *shape: Any) -> Result:
        """As `reshape`, but the result shares the array's memory."""
        return self._view("_np_reshape", newshape=shape[0] if len(shape) == 1 else shape)

    def flatten(self, order: str = "C") -> Result:
        """A copy of the elements as a vector."""
        return shapes.ravel(self, order)

    def transpose(self, *axes: Any) -> Result:
        """A copy with the axes in this order, given as a tuple or one by one, or else reversed."""
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def broadcast_to(self, shape: Any) -> Result:
        """A copy broadcast to `shape`."""
        return shapes.broadcast_to(self, shape)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Result:
        """Limit each element to `[min, max]`."""
        return elementwise.clip(self, min, max, out)

    def round(self, decimals: int = 0, out: Any = None) -> Result:
        """Round to that many decimal places. Halves go to the even neighbour."""
        return elementwise.around(self, decimals, out)

    def sort(self, axis: int = -1, kind: str | None = None, order: None = None) -> None:
        """Sort along `axis`, in place."""
        into(self, selection.sort(self, axis, kind, order))

    def fill(self, value: float) -> None:
        """Set every element to `value`."""
        self[...] = value


def _is_foreign(other: Any) -> bool:
    """Whether Python should ask the other operand, or else compare identities."""
    if isinstance(other, (Operand, *NUMBERS)):
        return False
    return not (isinstance(other, tuple | list | range) or hasattr(other, "__array__"))


def _operator(name: str, swap: bool = False, in_place: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: NumpyMethods, other: Any) -> Result:
        if _is_foreign(other):
            return NotImplemented
        result = binary(name, other, self) if swap else binary(name, self, other)
        return into(self, result) if in_place else result

    return method


for _module, _names in _FUNCTIONS.items():
    for _name in _names.split():
        setattr(NumpyMethods, _name, getattr(_module, _name))
for _short, _name in (_OPERATORS | _COMPARISONS).items():
    setattr(NumpyMethods, f"__{_short}__", _operator(_name))
for _short, _name in _OPERATORS.items():
    setattr(NumpyMethods, f"__r{_short}__", _operator(_name, swap=True))
    setattr(NumpyMethods, f"__i{_short}__", _operator(_name, in_place=True))
