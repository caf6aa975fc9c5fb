"""How a symbol stands in for an array: types, indexing, views and writes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from gluonnx.base import ArgumentError, IndexingError, MXNetError, NotTraceable, UnsupportedError
from gluonnx.context import Context
from gluonnx.frontend.arithmetic import NUMBERS
from gluonnx.frontend.indexing import WHOLE, Indexer, is_basic
from gluonnx.frontend.methods import Methods
from gluonnx.ir.dims import Dim, product, substitute
from gluonnx.ir.graph import Entry, Graph, Node
from gluonnx.ir.mode import mode, switched
from gluonnx.ir.types import as_dtype
from gluonnx.ndarray.invoke import call as call_on_arrays
from gluonnx.ndarray.ndarray import NDArray, array
from gluonnx.ops.foreign import title
from gluonnx.ops.registry import is_annotation

# The Gluon parameter behind each variable that `Parameter.var` made.
PARAMETERS: weakref.WeakKeyDictionary[Node, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class _Untraced(UnsupportedError, AttributeError):
    """What only a symbol inside a hybridized block has."""


class ArrayLike(Methods):
    """The array half of `Symbol`.

    A write replaces the symbol's graph. Inside a hybridized block it also reaches the symbols that
    would share memory with it if they were arrays.
    """

    _numpy = False
    _graph: Graph
    _source: tuple[ArrayLike, Any] | None  # what it is a view of, and the key or None for a reshape
    _views: list[weakref.ref[ArrayLike]]

    @staticmethod
    def _call(op: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError  # replaced by `gluonnx.symbol.compose`, which needs this class

    @property
    def _entry(self) -> Entry:
        if len(self._graph.outputs) != 1:
            raise ArgumentError(
                f"{self!r} has {len(self._graph.outputs)} outputs; index one of them"
            )
        return self._graph.outputs[0]

    @property
    def _is_traced_array(self) -> bool:
        return mode.trace is not None and len(self._graph.outputs) == 1

    def _as_array(self, ctx: Context | None) -> NDArray:
        """The value of a symbol made of parameters alone, so that `weight.var()` works eagerly."""

        def value(variable: Node) -> NDArray:
            parameter = PARAMETERS[variable]() if variable in PARAMETERS else None
            if parameter is None:
                raise ArgumentError(f"{self!r} has no value, so it cannot be mixed with arrays")
            return parameter._as_array(ctx)

        return evaluate(Graph([self._entry]), value)[0]

    def _trace(self, wanted: str) -> Any:
        if mode.trace is None:
            raise _Untraced(
                f"a symbol has a {wanted} only inside a hybridized block; use infer_shape"
            )
        return mode.trace

    @property
    def shape(self) -> tuple[Any, ...]:
        """Inside a hybridized block, the shape. Reading it makes the block retrace for others."""
        return self._trace("shape").shape_of(self._entry)

    @property
    def size(self) -> Any:
        return product(self.shape)

    @property
    def ndim(self) -> int:
        return len(self._trace("rank").type_of(self._entry).shape)

    @property
    def dtype(self) -> Any:
        return self._trace("dtype").type_of(self._entry).dtype.type

    @property
    def context(self) -> Context:
        return self._trace("context").ctx

    ctx = context

    stype = "default"

    def _stored_as(self, stype: str | None) -> Self:
        return self

    def tostype(self, stype: str) -> Self:
        return self._call("cast_storage", self, stype=stype)

    def _no_values(self, *args: Any, **kwargs: Any) -> NoReturn:
        """A symbol has no values. A hybridized block that asks for them runs imperatively."""
        raise NotTraceable("it needs the values of an array, and a symbol has none")

    asnumpy = asscalar = wait_to_read = backward = __bool__ = __float__ = __int__ = _no_values
    attach_grad = slice_assign = slice_assign_scalar = to_dlpack_for_read = _no_values

    def copyto(self, other: Any) -> Any:
        """Inside a hybridized block, write into `other` or copy to a context, as an array does."""
        if isinstance(other, Context):
            return self.as_in_context(other).copy()
        other[:] = self
        return other

    def astype(self, dtype: Any, copy: bool = True, **kwargs: Any) -> Self:
        if not copy and mode.trace is not None and as_dtype(dtype) == self.dtype:
            return self
        return self._call("cast", self, dtype=as_dtype(dtype), **kwargs)

    def copy(self) -> Self:
        return self._call("identity", self)

    def detach(self) -> Self:
        return self._call("stop_gradient", self)

    def as_np_ndarray(self) -> Any:
        """The same outputs, with the conventions of `mx.np.ndarray`."""
        return self if self._numpy else self._converted(numpy_symbol_class())

    def as_nd_ndarray(self) -> Any:
        """The same outputs, with the conventions of `mx.nd.NDArray`."""
        return self

    def _converted(self, cls: Any) -> Any:
        return self._derived(cls(self._graph.outputs), None)

    def as_in_context(self, context: Context) -> Self:
        if context != self.context:
            raise NotTraceable("it moves an array to another context")
        return self

    def broadcast_to(self, shape: Any, **kwargs: Any) -> Self:
        x = self if mode.trace is None else self._with_rank(len(shape))
        return self._call("broadcast_to", x, shape=shape, **kwargs)

    # Views and writes

    def _derived(self, result: Self, key: Any) -> Self:
        if mode.trace is not None:
            result._source = self, key
            self._views.append(weakref.ref(result))
        return result

    def _view(self, op: str, **attrs: Any) -> Self:
        return self._derived(self._call(op, self, **attrs), None)

    def _indexer(self, key: Any) -> Indexer:
        items = key if isinstance(key, tuple) else (key,)
        return Indexer(self, tuple(map(_plain, items)), _constant, self._numpy)

    def _indexed(self, key: Any) -> Self:
        result = self._indexer(key).read()
        return self._derived(result, (key,)) if is_basic(key) else result

    def __setitem__(self, key: Any, value: Any) -> None:
        whole = key is ... or (isinstance(key, slice) and key == WHOLE)
        if mode.trace is None and not (whole or isinstance(key, tuple)):
            raise IndexingError("on a symbol that key selects outputs; write symbol[key, ...]")
        if not isinstance(value, NUMBERS) and not hasattr(value, "_as_array"):
            value = _constant(np.array(value, self.dtype, ndmin=int(not self._numpy)))
        if mode.trace is not None and not isinstance(value, NUMBERS):
            value = mode.trace.operand(value).astype(self.dtype, copy=False)
        self._become(self._indexer(key).written(value))

    def _is_alias(self) -> bool:
        """Whether, as an array, it would share memory with its source."""
        if self._source is None or self._source[1] is None:
            return self._source is not None
        source, (key,) = self._source
        # An export takes a dynamic axis for one of 2; a hybridized block is traced for each size.
        shape = [2 if isinstance(n, Dim) and not mode.hints else int(n) for n in source.shape]
        items = key if isinstance(key, tuple) else (key,)
        items = items if any(item is ... for item in items) else (*items, ...)
        return np.empty(shape, bool)[items].flags.c_contiguous

    def _become(self, value: ArrayLike, writer: ArrayLike | None = None) -> None:
        if mode.trace is not None:
            mode.trace.check_write(self._entry)
        self._graph = value._graph
        if self._source and self._source[0] is not writer and self._is_alias():
            source, key = self._source
            if key is None:
                source._become(self._call("reshape_like", self, source), self)
            else:
                source._become(source._indexer(key[0]).written(self), self)
        for view in [ref() for ref in self._views]:
            if view is not None and view is not writer and view._source and view._is_alias():
                key = view._source[1]
                update = (
                    self._call("reshape_like", self, view)
                    if key is None
                    else self._indexer(key[0]).read()
                )
                view._become(update, self)


def numpy_symbol_class() -> Any:
    from gluonnx.numpy.multiarray import _Symbol  # which is built on this module

    return _Symbol


def evaluate(graph: Graph, value: Callable[[Node], NDArray]) -> list[NDArray]:
    """Run a graph imperatively, operator by operator, on the `value` of each variable."""
    arrays: dict[Entry, NDArray] = {}
    for node in graph.nodes:
        if node.is_variable:
            results: Any = value(node)
        else:
            inputs = [arrays[entry] for entry in node.inputs]
            attrs = {key: text for key, text in node.attrs.items() if not is_annotation(key)}
            try:
                with switched(np_shape=node.np_shape):
                    results = call_on_arrays(node.op, *inputs, _subgraphs=node.subgraphs, **attrs)
            except MXNetError as error:  # it names the operator, but not the node
                rest = str(error).removeprefix(f"{node.op} on ")
                joint = ": " if rest == str(error) else " on "
                raise type(error)(title(node) + joint + rest) from None
        results = results if isinstance(results, list) else [results]
        arrays.update((Entry(node, i), x) for i, x in enumerate(results))
    return [arrays[entry] for entry in graph.outputs]


def _plain(item: Any) -> Any:
    """An index in which sizes read from a dynamic shape can be compared."""
    if isinstance(item, slice):
        return slice(*substitute((item.start, item.stop, item.step), {}))
    return substitute(item, {}) if isinstance(item, Dim) else item


def _constant(data: Any) -> Any:
    if mode.trace is None:
        raise UnsupportedError("symbol JSON cannot hold an array; pass it in through mx.sym.var")
    return mode.trace.operand(array(data, dtype=data.dtype))
