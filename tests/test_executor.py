"""What executors take and give besides values: memory, contexts, head gradients and draws."""

import re

import pytest

import gluonnx as mx
from tests.support import assert_close

x = mx.sym.var("x")


@pytest.mark.parametrize("head", [mx.sym.shape_array, mx.sym.BlockGrad, mx.sym.argsort])
def test_head_gradients_that_nothing_reads_may_have_any_shape(head):
    run = mx.sym.Group([head(x), x * 2]).simple_bind(mx.cpu(), x=(3,), stray="ignored")
    run.forward(is_train=True)
    run.backward([mx.nd.ones(7), mx.nd.ones(3), mx.nd.ones(9)])
    assert_close(run.grad_dict["x"], [2, 2, 2])
    with pytest.raises(mx.MXNetError, match=r"has a gradient of shape \(7,\)"):
        run.backward([None, mx.nd.ones(7)])


def test_a_smaller_executor_writes_into_the_outputs_of_its_source():
    large = (x + 1).simple_bind(mx.cpu(), x=(3,))
    large.reshape(x=(2,)).forward()
    assert_close(large.outputs[0], [1, 1, 0])


def test_debug_str_counts_what_backward_needs():
    def megabytes(symbol, grad_req):
        text = symbol.simple_bind(mx.cpu(), grad_req, x=(1 << 18,)).debug_str()
        assert "Op:sin, Name=inner" in text
        return int(re.search(r"Total (\d+) MB", text)[1])

    y = mx.sym.sin(mx.sym.sin(x, name="inner"))
    assert (megabytes(y, "write"), megabytes(y, "null")) == (2, 1)


def test_simple_bind_places_groups_and_marks_sparse_arrays():
    with mx.AttrScope(ctx_group="far"):
        rows = mx.sym.Embedding(x, input_dim=3, output_dim=2, sparse_grad=True, name="e")
    net = mx.sym.dot(mx.sym.var("a", stype="csr"), mx.sym.var("w")) + rows
    run = net.simple_bind(mx.cpu(), group2ctx={"far": mx.cpu(1)}, x=(4,), a=(4, 5), w=(5, 2))
    found = {k: (a.ctx.device_id, a.stype, run.grad_dict[k].stype) for k, a in run.arg_dict.items()}
    assert found == {
        "a": (0, "csr", "default"),
        "w": (0, "default", "row_sparse"),
        "x": (1, "default", "default"),
        "e_weight": (1, "default", "row_sparse"),
    }


def test_backward_after_inference_uses_the_draws_of_that_run(executor):
    run = mx.sym.Dropout(x, p=0.5, mode="always").simple_bind(mx.cpu(), x=(64,))
    (output,) = run.forward(x=mx.nd.ones(64))
    run.backward(mx.nd.ones(64))
    assert_close(run.grad_dict["x"], output)


def test_a_list_can_give_variables_of_one_name_different_arrays():
    args, grads = ([mx.nd.array([v]) for v in pair] for pair in ((2, 3), (0, 0)))
    run = (x * mx.sym.var("x")).bind(mx.cpu(), args, grads)
    assert_close(run.forward(is_train=True)[0], [6])
    run.backward()
    assert_close(mx.nd.concat(*grads, dim=0), [3, 2])


def test_a_write_after_backward_needs_no_copy_and_backward_can_follow_it():
    x, w = mx.sym.var("x"), mx.sym.var("w")
    bound = (mx.sym.exp(x) * w).simple_bind(mx.cpu(), x=(3,), w=(3,))
    bound.forward(True, x=mx.nd.zeros(3), w=mx.nd.ones(3))
    bound.backward()
    weight = bound.arg_dict["w"]
    memory = weight._data
    weight[:] = 3
    bound.backward(mx.nd.array([1, 2, 3]))
    assert bound.grad_dict["x"].asnumpy().tolist() == [3, 6, 9]
    assert weight._data is memory
