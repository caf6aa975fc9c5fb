"""Steps of imperative work on arrays, through `mx.nd` and `mx.np`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarking.models import Step

ROWS, IMAGES = (512, 10_000), (8, 32, 112, 112)

# The shape of the operand, and what is done with it.
LARGE: dict[str, tuple[tuple[int, ...], Callable[[Any, Any], Any]]] = {
    "topk": (ROWS, lambda nd, x: nd.topk(x, k=5, ret_typ="value")),
    "erf": ((1000, 1000), lambda nd, x: nd.erf(x)),
    "resize": (IMAGES, lambda nd, x: nd.contrib.BilinearResize2D(x, height=160, width=160)),
    "softmax": (ROWS, lambda nd, x: nd.softmax(x)),
    "transpose": (IMAGES, lambda nd, x: nd.transpose(x, (0, 2, 3, 1))),
    "elementwise": (ROWS, lambda nd, x: (nd.tanh(x * 2 + 1) * x).sum(axis=1)),
    "dot": ((1024, 1024), lambda nd, x: nd.dot(x, x)),
}


def _uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32) * 2 - 1


def _awaited(mx: Any, work: Step) -> Step:
    def step() -> Any:
        answer = work()
        mx.nd.waitall()
        return answer

    return step


def large(mx: Any, name: str, stem: str) -> Step:
    shape, function = LARGE[name]
    x = mx.nd.array(_uniform(*shape))
    return _awaited(mx, lambda: function(mx.nd, x))


def small(mx: Any, interface: str, stem: str) -> Step:
    """100 operators of ten kinds on 8 by 8 arrays, with one wait at the end."""
    xp, relu = getattr(mx, interface), (mx.nd if interface == "nd" else mx.npx).relu
    a, b = map(xp.array, _uniform(2, 8, 8))

    def work() -> Any:
        for _ in range(10):
            y = relu(xp.dot(a + b, b * 0.5))
            y = xp.exp(-(y * a)).transpose()
            y = (y - a).sum(axis=1)
        return y

    return _awaited(mx, work)


def soft_kmeans(mx: Any, count: int, stem: str) -> Step:
    """One move of 64 centres among `count` points, in `mx.np`."""
    points = mx.np.array(_uniform(count, 64))
    centres = points[:64].copy()

    def work() -> Any:
        distances = (centres**2).sum(axis=1) - 2 * mx.np.dot(points, centres.T)
        shares = mx.np.exp(distances.min(axis=1, keepdims=True) - distances)
        shares = shares / shares.sum(axis=1, keepdims=True)
        return mx.np.dot(shares.T, points) / shares.sum(axis=0).reshape(-1, 1)

    return _awaited(mx, work)


def regression(mx: Any, batch: int, stem: str) -> Step:
    """A step of gradient descent on two layers, written out in `mx.np` under autograd."""
    x, y = mx.np.array(_uniform(batch, 256)), mx.np.array(_uniform(batch, 16))
    weights = [mx.np.array(_uniform(256, units) / 16) for units in (256, 16)]
    for weight in weights:
        weight.attach_grad()

    def work() -> Any:
        with mx.autograd.record():
            hidden = mx.np.tanh(mx.np.dot(x, weights[0]))
            loss = ((mx.np.dot(hidden, weights[1]) - y) ** 2).mean()
        loss.backward()
        for weight in weights:
            weight -= 0.1 * weight.grad
        return loss

    return _awaited(mx, work)
