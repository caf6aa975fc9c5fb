"""Sorting must not hang on what a runtime's `TopK` makes of ties, infinities and NaN."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import gluonnx as mx
from gluonnx.transforms.safeguards import ordering
from tests.support import rand
from tests.transforms.routes import ROUTES, exported, results


class TopK(OpRun):
    """As unhelpful as other runtimes: ties in any order, and no values at the ends of the range."""

    op_domain = ""

    def _run(self, x, k, axis=-1, largest=1, sorted=1):
        if x.dtype.kind == "f":
            assert (np.abs(x) < np.finfo(x.dtype).max).all()
        else:
            assert np.abs(x).max() <= ordering._MOST_KEYS
        shuffled = np.random.permutation(x.shape[axis])
        order = shuffled[np.argsort((-x if largest else x).take(shuffled, axis), axis)]
        order = order.take(range(k[0]), axis)
        return np.take_along_axis(x, order, axis), order


class GatherElements(OpRun):
    """Older releases of onnx have one for short axes only."""

    op_domain = ""

    def _run(self, x, indices, axis=0):
        return (np.take_along_axis(x, indices, axis),)


def outputs(route, function, *values, dynamic=None):
    if route != "other runtime":
        return results(route, function, *values, dynamic=dynamic)
    path, feeds = exported(function, *values)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(path), new_ops=[TopK, GatherElements]).run(None, feeds)


each_route = pytest.mark.parametrize("route", [*ROUTES, "other runtime"])


def awkward(dtype, *shape):
    values = [0, 1, 2, -3]
    if np.dtype(dtype).kind == "f":
        most = np.finfo(dtype).max
        ends = np.array([np.inf, most, np.nextafter(most, most * 0, dtype=dtype)], dtype)
        values += [np.nan, -0.0, *ends, *-ends]
    return np.random.choice(np.array(values, dtype), shape)


def stable_order(x, axis, ascending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(ranks if ascending else -ranks, axis, "stable")


@each_route
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
@pytest.mark.parametrize(("axis", "k"), [(0, 1), (0, 7), (1, 30), (1, 57), (1, 0)])
@pytest.mark.parametrize("ascending", [False, True])
def test_ties_keep_their_order_and_nan_is_the_largest(ascending, axis, k, dtype, route):
    x = awkward(dtype, 25, 60)
    values, positions = outputs(
        route, lambda F, x: F.topk(x, axis=axis, k=k, ret_typ="both", is_ascend=ascending), x
    )
    want = stable_order(x, axis, ascending).take(range(k or x.shape[axis]), axis)
    np.testing.assert_array_equal(positions, want)
    np.testing.assert_array_equal(values, np.take_along_axis(x, want, axis))


def test_the_keys_of_a_long_row_stay_within_32_bits():
    x = np.random.randint(60_000, size=100_000).astype("float32")
    (got,) = outputs("other runtime", lambda F, x: F.argsort(x), x)
    np.testing.assert_array_equal(got, np.argsort(x, kind="stable"))


def boxes(count):
    corners = rand(2, count, 2) * 0.4 + 0.4
    return np.concatenate([corners, corners + 0.2], 2)


def coarse(*shape, seed=0):
    """Scores with many ties."""
    return np.round(rand(*shape, seed=seed) * 3 + 3) / 6


DETECTORS = {
    "box_nms": (
        lambda F, x: F.contrib.box_nms(x, valid_thresh=0.2, topk=25, id_index=0),
        np.concatenate([np.round(coarse(2, 40, 1, seed=1)), coarse(2, 40, 1), boxes(40)], 2),
    ),
    "MultiBoxDetection": (
        lambda F, *x: F.contrib.MultiBoxDetection(*x, threshold=0.6, nms_topk=12),
        *(coarse(2, 3, 40), rand(2, 160), boxes(40)[:1]),
    ),
    "MultiBoxTarget": (
        lambda F, *x: F.contrib.MultiBoxTarget(*x, negative_mining_ratio=3)[2],
        boxes(40)[:1],
        np.concatenate([np.zeros((2, 2, 1), "float32"), boxes(2)], 2),
        np.zeros((2, 2, 40), "float32"),
    ),
    "Proposal": (
        lambda F, *x: F.contrib.Proposal(
            *x, scales=(2,), ratios=(1, 2), rpn_pre_nms_top_n=30, rpn_post_nms_top_n=40
        ),
        *(coarse(1, 4, 5, 5), rand(1, 8, 5, 5) / 4, np.float32([[80, 80, 1]])),
    ),
}


@pytest.mark.parametrize("route", ["hybridized", "other runtime"])
@pytest.mark.parametrize("name", DETECTORS)
def test_detectors(name, route):
    got, want = (outputs(each, *DETECTORS[name])[0] for each in (route, "imperative"))
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_sorting_rows_of_ever_new_lengths():
    net = mx.gluon.nn.HybridLambda(lambda F, x: F.argsort(x))
    net.hybridize(executor="onnxruntime")
    for length in range(2, 12):
        x = awkward("float32", 3, length)
        np.testing.assert_array_equal(net(mx.nd.array(x)).asnumpy(), stable_order(x, 1, True))
