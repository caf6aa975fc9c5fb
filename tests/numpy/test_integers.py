"""Integer arrays beside Python's numbers."""

import numpy as np
import pytest

import gluonnx as mx

VALUES = [2, 100]
FORMULAS = [
    ("uint8", lambda np, x: x * 255.0, "float64"),
    ("uint8", lambda np, x: x - 128.0, "float64"),
    ("uint8", lambda np, x: 1.0 - x, "float64"),
    ("int8", lambda np, x: x + 100.0, "float64"),
    ("uint8", lambda np, x: x**2.0, "float64"),
    ("int32", lambda np, x: x**-1.0, "float64"),
    ("int32", lambda np, x: 2.0**x, "float64"),
    ("uint8", lambda np, x: x > -1, "bool"),
    ("uint8", lambda np, x: x < 300.0, "bool"),
    ("uint8", lambda np, x: x == 258, "bool"),
    ("int32", lambda np, x: x < 2**32, "bool"),
    ("uint8", lambda np, x: np.maximum(x, -1), "float64"),
    ("uint8", lambda np, x: np.maximum(x, 5.0), "uint8"),
    ("uint8", lambda np, x: x * 2, "uint8"),
    ("uint8", lambda np, x: x / 256.0, "float32"),
    ("int32", lambda np, x: x * 2.0, "int32"),
]


@pytest.mark.parametrize(("dtype", "formula", "result"), FORMULAS)
def test_a_number_is_neither_wrapped_nor_truncated(dtype, formula, result, prepare):
    class Formula(mx.gluon.HybridBlock):
        def forward(self, x):
            return formula(mx.np, x)

    got = prepare(Formula())(mx.np.array(VALUES, dtype)).asnumpy()
    assert got.dtype == result
    np.testing.assert_allclose(got, formula(np, np.array(VALUES, float)), 1e-7)


def test_arithmetic_in_place_keeps_the_type():
    x = mx.np.array(VALUES, "uint8")
    x *= 2.0
    assert (x.dtype, x.tolist()) == (np.uint8, [4, 200])
