import numpy as np
import pytest

from gluonnx.primitives import random  # before onnxruntime loads, so that its telemetry is off


@pytest.fixture(autouse=True)
def seeded_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random.seed(0)
    np.random.seed(0)


@pytest.fixture(params=["numpy", "onnxruntime"])
def executor(request, monkeypatch):
    monkeypatch.setenv("GLUONNX_EXECUTOR", request.param)
    return request.param


@pytest.fixture(params=[None, "numpy", "onnxruntime"], ids=["eager", "numpy", "onnxruntime"])
def prepare(request):
    """A function that puts a block into each way of running in turn."""

    def hybridize(block):
        block.hybridize(request.param is not None, executor=request.param)
        return block

    return hybridize
