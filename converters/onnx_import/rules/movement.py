"""Reshaping, joining, slicing and padding."""

from __future__ import annotations

from typing import Any

from gluonnx import primitives as prim
from gluonnx.base import DynamicShapeError
from gluonnx.converters.onnx_import.sizes import ints, sizes, values_of
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.converters.raising.builder import nonempty
from gluonnx.converters.raising.layers import layer
from gluonnx.converters.raising.movement import padded_by_lookup
from gluonnx.ir import dims
from gluonnx.ir.dims import Dim, Size, is_static, product
from gluonnx.ir.equations import broadcast_shapes
from gluonnx.ir.types import FLOAT32
from gluonnx.primitives import Tensor

_NO_BOUND = 2**31 - 1  # exporters write this or more for "to the end"


@rule("Reshape")
def reshape(x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    target = sizes(shape)
    require(all(dims.bounds(size)[1] >= -1 for size in target), "a negative size")
    target = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(target)]
    if target.count(-1) == 1 and not is_static(target) and 0 not in target:
        rest = dims.exact_quotient(nonempty(x.size), -nonempty(product(target)))
        target[target.index(-1)] = rest if isinstance(rest, int) else -1
    return prim.reshape(x, target)


@rule("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return prim.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@rule("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is not None and (chosen := ints(axes)):
        return prim.squeeze(x, *chosen)
    if not is_static(x.shape):
        raise DynamicShapeError(f"it drops every axis of size 1, which any of {x.shape} may be")
    return prim.reshape(x, [size for size in x.shape if size != 1])


rule("Unsqueeze")(lambda x, axes: prim.unsqueeze(x, *ints(axes)))
rule("Transpose")(lambda x, perm=None: prim.transpose(x, perm or range(x.ndim)[::-1]))
rule("Expand")(lambda x, shape: prim.expand(x, broadcast_shapes(x.shape, tuple(sizes(shape)))))


@rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return prim.concat([x for x in parts if 0 not in x.shape] or parts, axis)


@rule("Split")
def split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, site: Site) -> Any:
    if split is not None and (lengths := sizes(split)):
        return prim.split(x, lengths, axis)
    size, count = x.shape[axis], num_outputs or site.declared_outputs
    each = dims.ceil_div(size, count)
    return prim.split(x, [*[each] * (count - 1), size - each * (count - 1)], axis)


@rule("Tile", native=True)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    for axis, count in zip(range(x.ndim), sizes(repeats), strict=True):
        size = x.shape[axis]
        if size == 1:
            x = prim.expand(x, prim.with_size(x.shape, axis, count))
        elif count != 1:
            copies = prim.expand(
                prim.unsqueeze(x, axis), prim.with_size(x.shape, axis, count, size)
            )
            x = prim.reshape(copies, prim.with_size(x.shape, axis, count * size))
    return x


def _bound(index: Size) -> Size:
    """A dynamic bound whose sign is not settled cannot be told from one that counts backwards."""
    if isinstance(index, Dim) and dims.bounds(index)[0] < 0 <= dims.bounds(index)[1]:
        raise DynamicShapeError(f"the bound {index} may count from either end of its axis")
    return index


@rule("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = sizes(starts), sizes(ends)
    strides = [1] * len(firsts) if steps is None else ints(steps)
    chosen = range(len(firsts)) if axes is None else ints(axes)
    slices = {}
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        # Where Python's backward slice starts too early and is empty, ONNX's has the first element.
        early = step < 0 and dims.surely_less(start, 0) and not dims.surely_less(-size - 1, start)
        if early and start != -1:
            start = dims.maximum(start + size, 0)
        far = isinstance(end, int) and (end >= _NO_BOUND if step > 0 else end <= -_NO_BOUND)
        far = far or end in (2**31 - 1, 2**63 - 1)  # onnxruntime reads these so in both directions
        whole = (start == 0 and step > 0) or (start == -1 and step < 0)
        slices[axis] = slice(None if whole else _bound(start), None if far else _bound(end), step)
    return prim.slice_axes(x, slices)


@rule("Pad", native=True)
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    amounts = sizes(pads)
    chosen = range(x.ndim) if axes is None else [prim.normalize_axis(a, x.ndim) for a in ints(axes)]
    half = len(amounts) // 2
    signed = dict(zip(chosen, zip(amounts[:half], amounts[half:], strict=True), strict=True))
    if mode == "constant" and isinstance(value, Tensor) and value.step and value.size == 1:
        inside = pad(prim.full(x.shape, 1, FLOAT32), pads, None, axes) > 0
        return prim.where(inside, pad(x, pads, None, axes), prim.reshape(value, ()))
    if mode == "constant":
        for axis in [axis for axis, pair in signed.items() if not is_static(pair)]:
            x = padded_by_lookup(x, axis, *signed.pop(axis), _fill(value))
    widths = {axis: (dims.maximum(a, 0), dims.maximum(b, 0)) for axis, (a, b) in signed.items()}
    cuts = {axis: (dims.maximum(-a, 0), dims.maximum(-b, 0)) for axis, (a, b) in signed.items()}
    if mode == "constant":
        return _cropped(prim.pad(x, widths, _fill(value)), cuts)
    require(mode in ("edge", "reflect", "wrap"), f"mode={mode!r:.40}")
    x, widths = _cropped(x, cuts), {axis: pair for axis, pair in widths.items() if pair != (0, 0)}
    require(0 not in x.shape, "padding an empty array with its own elements")
    if _suits_layer(x, widths, mode):
        flat = [size for axis in range(x.ndim) for size in widths.get(axis, (0, 0))]
        return layer("Pad", x, mode=mode, pad_width=tuple(flat))
    for axis, (before, after) in widths.items():
        x = prim.gather(x, _sources(x.shape[axis], before, after, mode), axis=axis)
    return x


def _fill(value: Any) -> float:
    items = values_of(value).ravel().tolist() if isinstance(value, Tensor) else [value or 0]
    return items[0] if items else 0


def _cropped(x: Tensor, cuts: dict[int, tuple[Size, Size]]) -> Tensor:
    def stop(axis: int, cut: Size) -> Size | None:
        return (-cut or None) if isinstance(cut, int) else x.shape[axis] - cut

    return prim.slice_axes(x, {a: slice(cut[0], stop(a, cut[1])) for a, cut in cuts.items()})


def _suits_layer(x: Tensor, widths: dict[int, tuple[Size, Size]], mode: str) -> bool:
    spatial = x.ndim in (4, 5) and min(widths, default=0) >= 2 and is_static([*widths.values()])
    if not spatial or x.dtype != FLOAT32 or mode == "wrap":
        return False
    return not any(dims.surely_less(x.shape[a], max(pair) + 1) for a, pair in widths.items())


def _sources(size: Size, before: Size, after: Size, mode: str) -> Tensor:
    """The position that each element of a padded axis is a copy of."""
    places = prim.arange(before + size + after) - before
    if mode == "edge" or size == 1:
        return prim.clip(places, 0, size - 1)
    period = size if mode == "wrap" else 2 * size - 2
    places = prim.mod(places, prim.scalar(period, places.dtype), fmod=0)
    return places if mode == "wrap" else prim.minimum(places, period - places)


@rule("DepthToSpace", native=True)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    block, depth = blocksize, channels // blocksize**2
    if mode == "DCR":
        return layer("depth_to_space", x, block_size=block)
    cells = prim.reshape(x, (batch, depth, block, block, height, width))
    cells = prim.transpose(cells, (0, 1, 4, 2, 5, 3))
    return prim.reshape(cells, (batch, depth, height * block, width * block))


@rule("SpaceToDepth", native=True)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    if mode == "DCR":
        return layer("space_to_depth", x, block_size=blocksize)
    rows, columns = height // blocksize, width // blocksize
    cells = prim.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    cells = prim.transpose(cells, (0, 1, 3, 5, 2, 4))
    return prim.reshape(cells, (batch, channels * blocksize**2, rows, columns))
