"""onnxruntime reads this setting when it is imported."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

CODE = """
import os, sys, gluonnx
print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
"""


@pytest.mark.parametrize(("own", "setting"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_loads_unless_the_user_has_chosen(own, setting):
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", CODE], env=env | own, cwd=ROOT)
    assert printed.decode().split() == [setting, "False"]
