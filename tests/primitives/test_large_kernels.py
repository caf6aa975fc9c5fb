"""Kernels that take another way through a large array, against the obvious one."""

import math

import numpy as np
import pytest

from gluonnx import primitives as prim
from gluonnx.primitives.suppression import suppress
from tests.transforms.test_ordering import awkward, stable_order


def drawn(kind, dtype, *shape):
    if kind == "awkward":
        return awkward(dtype, *shape)
    x = np.random.normal(0, {"ties": 3, "distinct": 5000}[kind], shape).round().astype(dtype)
    x.ravel()[::701] = awkward(dtype, x.ravel()[::701].size)
    return x


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("kind", ["awkward", "ties", "distinct"])
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [
        ((7, 1001), 1, 1),
        ((2, 900, 3), 1, 9),
        ((5000,), 0, 200),
        ((300, 40), 1, 3),
        ((3, 700), 1, 700),
    ],
)
def test_top_k(shape, axis, k, largest, kind, dtype):
    x = drawn(kind, dtype, *shape)
    values, positions = prim.top_k(prim.constant(x), k, axis, largest)
    want = stable_order(x, axis, not largest).take(range(k), axis)
    np.testing.assert_array_equal(positions.array, want, strict=True)
    assert values.array.tobytes() == np.take_along_axis(x, want, axis).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize("shapes", [[(70, 90)] * 2, [(2, 1, 90), ()], [(), (70, 1)], [(), ()]])
@pytest.mark.parametrize("zero", [None, 0.0, -0.0])
def test_where_keeps_every_bit(zero, shapes, dtype):
    condition = np.random.rand(90, 70).T < 0.5
    kind = "int64" if dtype == "uint8" else dtype
    a, b = (np.asarray(awkward(kind, *shape)).astype(dtype) for shape in shapes)
    b = b if zero is None else np.array(zero, dtype)
    got, want = prim.where(*map(prim.constant, (condition, a, b))).array, np.where(condition, a, b)
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_erf_is_right_to_two_units_in_the_last_place(dtype):
    sizes = np.concatenate([np.logspace(-30, 0, 5000), np.linspace(0, 7, 50_000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(invalid="ignore"):
        got, want = prim.erf(prim.constant(x)).array, np.vectorize(math.erf)(x.astype("float64"))
    limits = np.finfo(dtype)
    np.testing.assert_allclose(got, want, 2 * limits.eps, limits.smallest_subnormal)
    assert (np.signbit(got) == np.signbit(x))[x == x].all()


@pytest.mark.parametrize("width", [4, 3])
def test_elements_at_broadcast_positions(width):
    x, updates = np.random.rand(2, 5, 4), np.random.rand(2, 6, width)
    spread = np.broadcast_to(np.random.randint(0, 5, (2, 6, 1)), updates.shape)

    def results(positions):
        given = [*map(prim.constant, (x, positions, updates))]
        scattered = [prim.scatter_elements(*given, axis=1, reduction=r) for r in ("none", "add")]
        return [y.array for y in (*scattered, prim.gather_elements(*given[:2], axis=1))]

    for got, want in zip(results(spread), results(spread.copy())):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("most", [5, 400, 10_000])
def test_suppression_of_many_boxes(most):
    starts = np.random.randint(0, 100, (3000, 2))
    kept = []
    for index, start in enumerate(starts):
        common = np.maximum(8 - np.abs(starts[kept] - start), 0).prod(1)
        if len(kept) < most and (common / (128 - common) <= 0.31).all():
            kept.append(index)
    boxes = prim.constant(np.hstack([starts, starts + 8])[None], "float32")
    got = suppress(boxes, prim.constant(np.ones((1, 3000), bool)), None, 0.31, most)
    assert np.flatnonzero(got.array).tolist() == kept
