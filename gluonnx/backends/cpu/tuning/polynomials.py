"""The matrices of Winograd's minimal filtering.

A run of outputs is a product of polynomials. Evaluating both factors at a few points, multiplying
there and interpolating takes fewer multiplications than the sum over the kernel does.
"""

from __future__ import annotations

import numpy as np

from gluonnx import primitives as prim
from gluonnx.ir.types import FLOAT32, Array
from gluonnx.primitives import Tensor

# By their number, the points besides 0 and infinity. These round least.
POINTS = {
    4: (1, -1),
    5: (1, -1, 2),
    6: (1.5, -1.5, 2 / 3, -2 / 3),
    7: (-2, -1, -0.5, 0.75, 4 / 3),
    8: (1, -1, 2, -2, 0.5, -0.5),
    9: (-2, -1, -0.5, 0.4, 0.75, 4 / 3, 2.5),
}


def evaluation(points: int, count: int) -> Array:
    """[points, count]: evaluates a polynomial of `count` coefficients at each point."""
    finite = np.vander([0, *POINTS[points]], count, increasing=True)
    return np.vstack([finite, np.eye(count)[-1]])


def from_values(points: int) -> Array:
    """[points, points]: the coefficients of the polynomial that has given values."""
    return np.linalg.inv(evaluation(points, points))


def matrix(values: Array) -> Tensor:
    return prim.constant(np.ascontiguousarray(values, FLOAT32))


def level(points: int, count: int) -> Array:
    """[points]: products that give a run of `count` ones, by which a bias can be added early."""
    return np.linalg.pinv(evaluation(points, count).T).sum(1)
