"""Inference on the exported file, in plain onnxruntime and in OpenVINO."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarking import networks
from benchmarking.models import Step
from benchmarking.networks import Network

Load = Callable[[str], Callable[[np.ndarray], Any]]  # from a path to the model as a function


def onnxruntime() -> Load:
    import onnxruntime

    def load(path: str) -> Callable[[np.ndarray], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda x: session.run(None, {"data": x})[0]

    return load


def openvino() -> Load:
    sys.modules["openvino.tools"] = None  # its converter sends usage reports
    import openvino

    def load(path: str) -> Callable[[np.ndarray], Any]:
        threads = int(os.environ["OMP_NUM_THREADS"])
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda x: request.infer(x, share_inputs=True)[0]

    return load


def inference(load: Load, network: Network, stem: str) -> Step:
    model, x = load(f"{stem}.onnx"), networks.data_for(network)
    return lambda: model(x)


def many_sizes(load: Load, network: Network, stem: str) -> Step:
    model, images = load(f"{stem}.onnx"), networks.images_of_many_sizes(network)
    return lambda: [model(x) for x in images]


def first_answer(load: Load, network: Network, stem: str) -> Step:
    x = networks.data_for(network)
    return lambda: load(f"{stem}.onnx")(x)
