"""The CPU's rewrites of backward programs, against numpy in float64."""

import numpy as np
import pytest

from gluonnx import primitives as prim
from gluonnx.backends.backend import rewritten
from gluonnx.backends.choice import backend_for
from gluonnx.primitives.program import Program
from tests.support import rand
from tests.transforms.programs import names, run, traced


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("GLUONNX_TUNE", raising=False)
    monkeypatch.delenv("GLUONNX_EXECUTOR", raising=False)


def loaded(program):
    return rewritten(program, backend_for(None).late_passes())


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1), (1, 2)])
def test_a_sum_of_rows_is_a_product(axes, keepdims):
    x = rand(3, 5, 2, 40)
    x[0, 0, 0, :3] = np.inf, np.nan, -np.inf
    program = traced(lambda x: prim.reduce_sum(x, axes, keepdims), [x])
    assert "ReduceSum" not in names(loaded(program))
    want = x.astype(np.float64).sum(axes, keepdims=keepdims)
    np.testing.assert_allclose(run(program, [x])[0], want, atol=2e-6)


@pytest.mark.parametrize("tied", [False, True])
def test_all_lookups_in_a_table_have_one_gradient(tied):
    table, first, second = rand(50, 8), np.arange(3000) ** 2 % 7, np.array([[-1, 49], [3, 20]])

    def gradient(table, *indices):
        outputs = [prim.gather(table, x, axis=0) for x in indices] + [prim.tanh(table)] * tied
        return prim.gradients(outputs, outputs, [table])[0]

    program = traced(gradient, [table, first, second])
    steps = names(loaded(program))
    assert steps.count("SegmentSum") == 1
    assert "ScatterElements" not in steps
    counts = np.bincount(np.concatenate([first, second.ravel() % 50]))[:, None]
    want = table * counts + tied * np.tanh(table) / np.cosh(table) ** 2
    got, again = (run(program, [table, first, second])[0] for _ in range(2))
    np.testing.assert_allclose(got, want, rtol=2e-6, atol=2e-6 * tied)
    assert not np.shares_memory(got, again)


def test_a_segment_sum_that_is_two_outputs_has_memory_for_each():
    arrays = [rand(5, 8), np.arange(5) % 3]
    one = traced(lambda rows, indices: prim.segment_sum(rows, indices, count=4), arrays)
    first, second = run(Program(one.inputs, one.outputs * 2), arrays)
    assert not np.shares_memory(first, second)
    np.testing.assert_array_equal(first, second)
