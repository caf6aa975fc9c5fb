"""The step of an LSTM cell, for the cells of `mx.rnn`, `gluon.rnn` and `gluon.contrib.rnn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Operand = TypeVar("Operand", bound=Any)  # arrays, or symbols


def lstm_step(
    F: Any,
    total: Operand,
    memory: Operand,
    *,
    stem: str,
    gate: Callable[..., Operand],
    activate: Callable[..., Operand],
    squash: Callable[[Operand], Operand] | None = None,
    products: Sequence[str] = (),
    output: str = "out",
    **split: int,
) -> tuple[Operand, Operand]:
    """The output and the new memory, from the sum of a cell's two affine maps.

    The gates pass through `gate`, the candidate through `activate`, and the memory through `squash`
    or else `activate`. Programs pick nodes by MXNet's names, which are `stem` and a word; only some
    cells have words for the two `products`.
    """
    parts = F.SliceChannel(total, num_outputs=4, name=f"{stem}slice", **split)
    admit, retain, candidate, show = (
        (activate if word == "c" else gate)(part, name=stem + word)
        for word, part in zip("ifco", parts)
    )
    kept, added = (
        F.elemwise_mul(a, b, name=stem + products[i]) if products else a * b
        for i, (a, b) in enumerate([(retain, memory), (admit, candidate)])
    )
    memory = F.elemwise_add(kept, added, name=f"{stem}state")
    return F.elemwise_mul(show, (squash or activate)(memory), name=stem + output), memory
