"""Windows that slide over the axes after the batch and the channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gluonnx.base import ShapeError
from gluonnx.ir.dims import Shape, product, surely_less
from gluonnx.ir.types import INT64, Array, Type
from gluonnx.primitives.indexing import gather, segment_sum
from gluonnx.primitives.movement import arange, full, move_axis, pad, reshape, slice_axes
from gluonnx.primitives.tensor import Primitive, Tensor, primitive


class Window(NamedTuple):
    """ONNX's attributes of these names. `pads` has every axis's start, then every axis's end."""

    kernel_shape: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[int, ...]
    dilations: tuple[int, ...]

    @classmethod
    def of(
        cls,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        pads: Sequence[int] = (),
        dilations: Sequence[int] = (),
    ) -> Window:
        """A window with defaults for what is empty."""
        ones, zeros = (1,) * len(kernel_shape), (0, 0) * len(kernel_shape)
        return cls(
            tuple(kernel_shape),
            tuple(strides) or ones,
            tuple(pads) or zeros,
            tuple(dilations) or ones,
        )

    @classmethod
    def among(cls, attrs: Mapping[str, Any]) -> Window:
        """The window of a step that has other attributes too."""
        return cls(*(attrs[name] for name in cls._fields))

    @property
    def rank(self) -> int:
        return len(self.kernel_shape)

    @property
    def taps(self) -> int:
        """The number of elements in one window."""
        return int(product(self.kernel_shape))

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel_shape, self.dilations))

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The padding before and after each axis."""
        return list(zip(self.pads[: self.rank], self.pads[self.rank :]))

    @property
    def mirrored_pads(self) -> tuple[int, ...]:
        """Those of the convolution with mirrored kernels that gives the data's gradient."""
        return tuple(span - 1 - each for span, each in zip(self.spans * 2, self.pads))

    @property
    def is_pointwise(self) -> bool:
        return {*self.kernel_shape, *self.strides} == {1} and not any(self.pads)

    def padded(self, sizes: Shape) -> Shape:
        return tuple(size + a + b for size, (a, b) in zip(sizes, self.margins))

    def counts(self, sizes: Shape) -> Shape:
        """How many windows fit along each axis."""
        padded = self.padded(sizes)
        if any(map(surely_less, padded, self.spans)):
            raise ShapeError(
                f"the kernel spans {self.spans}, but the padded data only {padded}; "
                "give larger data or more padding"
            )
        return tuple((n - span) // s + 1 for n, span, s in zip(padded, self.spans, self.strides))

    def tap_slices(self, counts: Sequence[int]) -> list[tuple[Any, ...]]:
        """For each element of the kernel, the index of what it meets in a padded array."""
        return [
            (
                ...,
                *(
                    slice(k * d, k * d + (n - 1) * s + 1, s)
                    for k, d, n, s in zip(tap, self.dilations, counts, self.strides)
                ),
            )
            for tap in np.ndindex(self.kernel_shape)
        ]

    def interior(self, sizes: Shape) -> tuple[slice, ...]:
        """The index of the data in a padded array."""
        inner = (slice(a, a + size) for size, (a, _) in zip(sizes, self.margins))
        return (slice(None), slice(None), *inner)


def padded_array(x: Array, window: Window, value: Any = 0) -> Array:
    if not any(window.pads):
        return x
    shape: Any = (*x.shape[:2], *window.padded(x.shape[2:]))
    out = np.full(shape, value, x.dtype)
    out[window.interior(x.shape[2:])] = x
    return out


def window_view(x: Array, window: Window) -> Array:
    """A view of shape [batch, channels, *kernel, *counts] of `x` padded with zeros."""
    shape: Any = (*x.shape[:2], *window.kernel_shape, *window.counts(x.shape[2:]))
    x = padded_array(x, window)
    steps = [
        step * factor
        for factors in (window.dilations, window.strides)
        for step, factor in zip(x.strides[2:], factors)
    ]
    return np.lib.stride_tricks.as_strided(x, shape, (*x.strides[:2], *steps), writeable=False)


def overlap_add(patches: Array, window: Window, sizes: Shape) -> Array:
    """Sum [batch, channels, taps, *counts] into the places that `window_view` reads."""
    shape: Any = (*patches.shape[:2], *window.padded(sizes))
    out = np.zeros(shape, patches.dtype)
    for tap, index in enumerate(window.tap_slices(patches.shape[3:])):
        out[index] += patches[:, :, tap]
    return out[window.interior(sizes)]


def pad_for(x: Tensor, window: Window, value: float = 0, first_axis: int = 2) -> Tensor:
    return pad(x, dict(enumerate(window.margins, first_axis)), value)


def window_positions(window: Window, sizes: Shape) -> Tensor:
    """[taps, windows]: what each window reads, as positions in the flattened padded axes."""
    rank, counts = window.rank, window.counts(sizes)
    positions = full((), 0, INT64)
    for axis, size in enumerate(window.padded(sizes)):
        taps = arange(window.kernel_shape[axis]) * window.dilations[axis]
        starts = arange(counts[axis]) * window.strides[axis]
        positions = (
            positions * size
            + reshape(taps, taps.shape + (1,) * (2 * rank - axis - 1))
            + reshape(starts, starts.shape + (1,) * (rank - axis - 1))
        )
    return reshape(positions, (window.taps, product(counts)))


def _unfold_type(x: Tensor, *, window: Window) -> Type:
    return Type((*x.shape[:2], window.taps, *window.counts(x.shape[2:])), x.dtype)


@primitive("Unfold", _unfold_type, standard=False)
def unfold(x: Array, *, window: Window) -> Array:
    """The contents of every window, as [batch, channels, taps, *counts]."""
    view = window_view(x, window)
    return view.reshape(*x.shape[:2], window.taps, *view.shape[-window.rank :])


unfold.vjp(lambda grad, out, x, *, window: fold(grad, window=window, sizes=x.shape[2:]))


@unfold.expansion
def _unfold_expansion(x: Tensor, *, window: Window) -> Tensor:
    padded = pad_for(x, window)
    flat = reshape(padded, (*x.shape[:2], product(padded.shape[2:])))
    patches = gather(flat, window_positions(window, x.shape[2:]), axis=2)
    return reshape(patches, _unfold_type(x, window=window).shape)


def _fold_type(patches: Tensor, *, window: Window, sizes: Shape) -> Type:
    return Type((*patches.shape[:2], *sizes), patches.dtype)


fold: Primitive = primitive("Fold", _fold_type, standard=False, sized=True, widen=True)(overlap_add)
fold.vjp(lambda grad, out, patches, *, window, sizes: unfold(grad, window=window))


@fold.expansion
def _fold_expansion(patches: Tensor, *, window: Window, sizes: Shape) -> Tensor:
    positions, padded = window_positions(window, sizes), window.padded(sizes)
    rows = move_axis(reshape(patches, (*patches.shape[:2], positions.size)), 2, 0)
    summed = segment_sum(rows, reshape(positions, (positions.size,)), count=product(padded))
    whole = reshape(move_axis(summed, 0, 2), (*patches.shape[:2], *padded))
    inner = slice_axes(whole, dict(enumerate(window.interior(sizes))))
    return reshape(inner, (*patches.shape[:2], *sizes))
