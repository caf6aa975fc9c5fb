"""Candidate classes for a sampled softmax."""

from __future__ import annotations

import math
from typing import Any

from gluonnx.frontend.namespace import Call, Outputs, Place, shared
from gluonnx.frontend.operand import ArrayOrSymbol


@shared("_contrib_")
def rand_zipfian(
    call: Call, true_classes: ArrayOrSymbol, num_sampled: int, range_max: int, ctx: Place = None
) -> tuple[Any, Any, Any]:
    """Classes below `range_max`, where class k has a probability in proportion to log(1 + 1/(k+1)).

    Also returns how often each true class and each drawn class is expected among the draws.
    """
    span = math.log(range_max + 1)

    def expected(classes: ArrayOrSymbol) -> Outputs:
        return call("log1p", 1 / (classes.astype("float64") + 1)) * (num_sampled / span)

    draws = call("_random_uniform", high=span, shape=(num_sampled,), dtype="float64", ctx=ctx)
    sampled = call("expm1", draws).astype("int64") % range_max
    return sampled, expected(true_classes), expected(sampled)
