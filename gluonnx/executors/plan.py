"""The runners of one lowered program, for inference and for training."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gluonnx.executors.cache import Cache
from gluonnx.executors.lanes import lane_count
from gluonnx.executors.runner import Runner
from gluonnx.ir.types import Array
from gluonnx.primitives.program import Program
from gluonnx.primitives.tensor import Tensor, constant
from gluonnx.transforms import tuning
from gluonnx.transforms.gradient import Differentiated
from gluonnx.transforms.legalize import legalize
from gluonnx.transforms.lower import Lowered
from gluonnx.transforms.sigmoid import with_exact_sigmoids

_FIRST_PATIENCE = 32


class Target(NamedTuple):
    executor: str
    gpu: int | None  # the number of a CUDA device, or None for the CPU

    def prepared(self, program: Program, tune: tuning.Pass) -> Program:
        """The program as it should be before its gradient is taken."""
        if self.executor == "numpy":
            return program
        program = with_exact_sigmoids(program)
        return tune(program) if self.gpu is None else program


class Blend(NamedTuple):
    """Input `position` is to become `momentum` times itself, plus the rest of `value`."""

    position: int
    value: Array
    momentum: float


class Plan:
    """Builds each runner when it is first needed. `weights` and `wrt` are positions of inputs."""

    def __init__(
        self, lowered: Lowered, weights: list[int], wrt: tuple[int, ...], target: Target
    ) -> None:
        self.lowered = lowered
        self._weights, self._target = weights, target
        self._others = sorted(set(range(len(lowered.program.inputs))) - set(weights))
        self._inference = Program(lowered.program.inputs, lowered.outputs)
        self._positions = {x.name: i for i, x in enumerate(lowered.program.inputs)}
        self._programs = None
        if wrt:
            program = target.prepared(lowered.program, tuning.for_training)
            self._programs = Differentiated(lowered._replace(program=program), wrt)
        self._fed: Cache[Runner] = Cache(1)
        self._frozen: tuple[Hashable, Runner] | None = None
        self._stamp: Hashable = None
        self._wait, self._patience = 0, _FIRST_PATIENCE
        self._backward: Cache[tuple[Runner, list[int]]] = Cache(4)

    @property
    def kept(self) -> Sequence[Tensor]:
        """What a forward run returns: the outputs, and whatever the backward run needs."""
        return (self._programs.forward if self._programs else self._inference).outputs

    def rehearse(self) -> None:
        """Raise now whatever a dynamic size would make a runner raise later."""
        legalize(self.lowered.program, exact=True)
        if self._programs:
            legalize(self._programs.backward(self._programs.differentiable).program, exact=True)

    def _runner(self, program: Program, owned: int) -> Runner:
        return Runner(program, *self._target, owned)

    def _predictor(self, program: Program) -> Runner:
        program = self._target.prepared(program, lambda x: tuning.for_inference(x, lane_count))
        return self._runner(program, len(program.outputs))

    def predict(self, arrays: Sequence[Array], stamp: Hashable) -> list[Array]:
        """Run forward only. `stamp` changes whenever a weight does.

        onnxruntime fuses and packs only constant weights, but then needs a new session for each
        change. So weights that have changed are fed, until they have stayed the same for a number
        of calls, which doubles each time that making them constant proved premature.
        """
        frozen = self._frozen
        if frozen is None or frozen[0] != stamp:
            frozen = self._freeze(arrays, stamp)
        if frozen is not None:
            return frozen[1]([arrays[i] for i in self._others])
        return self._fed.get(None, lambda: self._predictor(self._inference))(arrays)

    def frozen(self, stamp: Hashable) -> Runner | None:
        """The runner that has these weights as constants, and takes only the other inputs."""
        frozen = self._frozen
        return frozen[1] if frozen and frozen[0] == stamp else None

    def _freeze(self, arrays: Sequence[Array], stamp: Hashable) -> tuple[Hashable, Runner] | None:
        """The runner with these weights as constants, if it is time for one."""
        with Cache.building():
            if stamp != self._stamp:
                if self._frozen:
                    self._frozen, self._patience = None, self._patience * 2
                self._wait = 0 if self._stamp is None else self._patience
                self._stamp = stamp
            self._wait -= 1
            if self._wait < 0 and not self._frozen and self._target.executor != "numpy":
                inputs = self._inference.inputs
                fixed = {i: constant(arrays[i], name=inputs[i].name) for i in self._weights}
                self._frozen = stamp, self._predictor(self._inference.rewrite(fixed=fixed))
            return self._frozen

    def forward(self, arrays: Sequence[Array]) -> ForwardPass:
        """Run forward and keep what the gradients need."""
        programs, count = self._programs, len(self._inference.outputs)
        assert programs is not None, "the plan was made without `wrt`"
        run = self._fed.get("training", lambda: self._runner(programs.forward, count))
        return ForwardPass(self, programs, arrays, run(arrays))

    def backward_runner(
        self, programs: Differentiated, heads: tuple[int, ...]
    ) -> tuple[Runner, list[int]]:
        def build() -> tuple[Runner, list[int]]:
            program, statistics = programs.backward(heads)
            return self._runner(program, len(program.outputs)), statistics

        return self._backward.get(heads, build)


class ForwardPass:
    """The outputs of one training run, and the way back from them."""

    def __init__(
        self, plan: Plan, programs: Differentiated, inputs: Sequence[Array], results: list[Array]
    ) -> None:
        self._plan, self._programs, self._inputs = plan, programs, inputs
        count, end = len(plan.lowered.outputs), len(plan.lowered.program.outputs)
        self.outputs = results[:count]
        self._statistics, self._saved = results[count:end], results[end:]

    def backward(self, heads: Sequence[Array | None]) -> tuple[list[Array], list[Blend]]:
        """The gradients, given one for each output that has any, and the statistics to blend in."""
        run, passed = self._plan.backward_runner(self._programs, _present(heads))
        given = [head for head in heads if head is not None]
        return run([*self._inputs, *self._saved, *given]), self._blends(passed)

    def reads_head(self, position: int) -> bool:
        """Whether the gradient given for this output can change any result."""
        program = self._programs.backward([position]).program
        return program.inputs[-1].key in program.used

    def recorded_backward(
        self, inputs: Sequence[Tensor], heads: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], list[Blend]]:
        """The same on numpy and on recorded tensors, so that the gradients have gradients."""
        draws, (program, passed) = self._programs.differentiable_backward(_present(heads))
        given = [head for head in heads if head is not None]
        grads = program.replay([*inputs, *(constant(self._saved[i]) for i in draws), *given])
        return grads, self._blends(passed)

    def _blends(self, passed: list[int]) -> list[Blend]:
        positions, declared = self._plan._positions, self._plan.lowered.statistics
        return [
            Blend(positions[declared[i].variable], self._statistics[i], declared[i].momentum)
            for i in passed
        ]


def _present(heads: Sequence[object]) -> tuple[int, ...]:
    return tuple(i for i, head in enumerate(heads) if head is not None)
