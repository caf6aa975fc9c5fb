"""Fourier transforms, as products with constant matrices. The last axis is real and imaginary."""

from __future__ import annotations

from typing import Any

import numpy as np

from gluonnx import primitives as prim
from gluonnx.base import ShapeError
from gluonnx.converters.onnx_import.sizes import ints
from gluonnx.converters.onnx_import.table import Site, require, rule
from gluonnx.primitives import Tensor

_LONGEST = 2048  # the matrix grows with the square of the length


def _transformed(x: Tensor, length: int, count: int, inverse: bool) -> Tensor:
    """The first `count` coefficients of `x` (..., samples, 1 or 2), cut or padded to `length`."""
    if length < 1:
        raise ShapeError(f"the length of the transform is {length}, but must be positive")
    require(length <= _LONGEST, f"a transform of more than {_LONGEST} samples")
    x = prim.slice_axis(x, -2, None, length)
    samples, parts = map(int, x.shape[-2:])
    turns = np.outer(np.arange(samples), np.arange(count)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    waves = np.stack([waves, 1j * waves][:parts], 1)
    matrix = np.stack([waves.real, waves.imag], 3).reshape(samples * parts, count * 2)
    rows = prim.reshape(x, (*x.shape[:-2], samples * parts))
    out = prim.matmul(rows, prim.constant(matrix, x.dtype))
    return prim.reshape(out, (*x.shape[:-2], count, 2))


@rule("DFT", native=True, widen=True)
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Any = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    site: Site,
) -> Tensor:
    require(not (inverse and onesided), "a one-sided inverse")
    along = (1 if site.opset < 20 else -2) if axis is None else ints(axis)[0]
    size = int(x.shape[along]) if length is None else ints(length)[0]
    count = size // 2 + 1 if onesided else size
    out = _transformed(prim.move_axis(x, along, -2), size, count, bool(inverse))
    return prim.move_axis(out, -2, along)


@rule("STFT", native=True, widen=True)
def stft(
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    require(window is not None or length is not None, "a frame of no given length")
    size, (hop,) = ints(length)[0] if window is None else int(window.size), ints(step)
    x = prim.unsqueeze(x, 2) if x.ndim == 2 else x
    starts = prim.arange((x.shape[1] - size) // hop + 1) * hop
    frames = prim.gather(x, prim.unsqueeze(starts, 1) + prim.arange(size), axis=1)
    frames = frames if window is None else frames * prim.unsqueeze(window, 1)
    return _transformed(frames, size, size // 2 + 1 if onesided else size, inverse=False)
