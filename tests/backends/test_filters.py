"""The order in which constant weights are prepared, against an index formula."""

import numpy as np
import pytest

from gluonnx.backends.cpu.tuning import filters
from tests.support import assert_close, rand


@pytest.mark.parametrize("block_size", [8, 16])
@pytest.mark.parametrize("taps", [3, 9], ids=["lines", "squares"])
@pytest.mark.parametrize("blocks_at_once", [0, 2, 5, 7])
def test_combined_weights_do_not_depend_on_how_many_blocks_go_at_once(
    block_size, taps, blocks_at_once, monkeypatch
):
    weight, factors = rand(5 * block_size, 2 * block_size, 3, 3), rand(4, taps)
    monkeypatch.setattr(filters, "_CACHED_VALUES", blocks_at_once * weight[:block_size].size)
    want = np.einsum(
        "pt,FfCctw->pFCwcf", factors, weight.reshape(5, block_size, 2, block_size, taps, -1)
    )
    assert_close(filters.Filters(block_size).combined(factors, weight), want.reshape(4, -1))
