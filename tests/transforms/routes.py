"""Running a function of arrays by each route: at once, compiled, and from exported files."""

import warnings

import numpy as np
import onnx
import pytest

import gluonnx as mx
from tests.support import run_onnx

ROUTES = ["imperative", "hybridized", "exported", "exported dynamic"]
each_route = pytest.mark.parametrize("route", ROUTES)


def block_of(function):
    return function if isinstance(function, mx.gluon.Block) else mx.gluon.nn.HybridLambda(function)


def arrays(*values):
    return [mx.nd.array(x, dtype=x.dtype) for x in values]


def exported(function, *values, dynamic=()):
    """The file and its feeds. `dynamic` lists the dynamic axes of the first input."""
    names = [f"data{i}" for i in range(len(values))] if values[1:] else ["data"]
    axes = {names[0]: {axis: f"size{axis}" for axis in dynamic}} if dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        path = block_of(function).export_onnx("net.onnx", *arrays(*values), dynamic_axes=axes)
    return path, dict(zip(names, values))


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def results(route, function, *values, dynamic=None):
    """The outputs as a list. By default every axis of the first input may be dynamic."""
    if route.startswith("exported"):
        axes = range(values[0].ndim) if dynamic is None else dynamic
        path, feeds = exported(function, *values, dynamic=axes if "dynamic" in route else ())
        return run_onnx(path, **feeds)
    net = block_of(function)
    net.hybridize(route == "hybridized", executor="onnxruntime")
    with np.errstate(all="ignore"):
        out = net(*arrays(*values))
    return [x.asnumpy() for x in (out if isinstance(out, list | tuple) else [out])]


def result(route, function, *values, dynamic=None):
    return results(route, function, *values, dynamic=dynamic)[0]
