"""Forked workers get no lock that a thread of their parent was holding."""

import sys

import pytest

from tests.support import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")

HOLDING = """
import multiprocessing, threading
from gluonnx.primitives.random import generator
own = np.random.default_rng(0)
held, done = threading.Event(), threading.Event()
def hold():
    with generator().bit_generator.lock, np.random.get_bit_generator().lock, own.bit_generator.lock:
        held.set()
        done.wait()
threading.Thread(target=hold, daemon=True).start()
held.wait()
def draw():
    return mx.nd.random.normal(shape=2) + np.random.random()
"""


def test_a_loaders_workers_draw_from_every_generator():
    program = """
noise = mx.gluon.data.SimpleDataset(range(8)).transform(lambda _: draw() + own.random())
loader = mx.gluon.data.DataLoader(noise, 4, num_workers=2, timeout=60)
done.set()
print([x.shape for x in loader])
"""
    assert python(HOLDING + program).stdout == b"[(4, 2), (4, 2)]\n"


def test_a_programs_own_workers_draw_from_the_global_generators():
    program = """
with multiprocessing.get_context("fork").Pool(1) as pool:
    done.set()
    print(pool.apply_async(draw).get(60).shape)
"""
    assert python(HOLDING + program).stdout == b"(2,)\n"
