"""`State`: what a trace read and wrote besides arrays, and whether the trace is still true."""

from __future__ import annotations

import dis
import functools
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from gluonnx.gluon.edits import EditedDict, Edits
from gluonnx.gluon.parameter import Parameter
from gluonnx.gluon.snapshot import Snapshot, Variable

if TYPE_CHECKING:
    from gluonnx.gluon.base_block import Block

ABSENT = object()
# Blocks keep these for themselves. Changes that matter count as edits.
_BOOKKEEPING = frozenset(("_forward_hooks", "_forward_pre_hooks", "_last_call", "_reg_params"))


def _edition(block: Block) -> Hashable:
    """Differs after any edit of the block that a trace could have depended on."""
    dtypes = tuple(parameter.dtype for parameter in block._reg_params.values())
    return block._revision, block._has_hooks, dtypes


@functools.lru_cache(1024)
def _global_names(code: types.CodeType) -> frozenset[str]:
    inner = (_global_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    own = (x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL"))
    return frozenset(own).union(*inner)


def _is_users(thing: object) -> bool:
    return not str(getattr(thing, "__module__", "")).startswith("gluonnx.")


def _is_users_attribute(cls: type, name: str) -> bool:
    return any(name in vars(each) and _is_users(each) for each in cls.__mro__)


def _variables(function: types.FunctionType) -> Iterator[Variable]:
    names = _global_names(function.__code__) & function.__globals__.keys()
    yield from (Variable(function.__globals__, name) for name in names)
    yield from (Variable(cell, "cell_contents") for cell in function.__closure__ or ())


class State:
    """Blocks report each attribute that is read or set during the trace. `seal` ends that."""

    def __init__(self) -> None:
        self._blocks = weakref.WeakValueDictionary[int, "Block"]()
        self._held, self._counting = Snapshot(), Snapshot()  # the second only once it is sealed
        self._outer: list[Snapshot] = []  # of the contents of globals and closures
        self._noted: set[Hashable] = set()
        self._assigned: dict[tuple[int, str], tuple[Block, object]] = {}
        self._editions: list[tuple[weakref.ref[Block], Hashable]] = []
        self._checked = -1

    def note_block(self, block: Block) -> None:
        self._blocks[id(block)] = block
        self._noted.add(id(block))

    def note_read(self, block: Block, name: str, value: object) -> None:
        key, cls = (id(block), name), type(block)
        if key in self._noted or key in self._assigned:
            return
        self._noted.add(key)
        if key[0] not in self._noted:
            self.note_block(block)
        if name in _BOOKKEEPING or name.startswith("__") or name in cls._untracked:
            return
        if isinstance(function := getattr(value, "__func__", value), types.FunctionType):
            self._note_function(function)
        elif name in object.__getattribute__(block, "__dict__"):
            self._held.add(value)
        elif getattr(cls, name, ABSENT) is value and _is_users_attribute(cls, name):
            self._held.add(Variable(cls, name), value)

    def _note_function(self, function: types.FunctionType) -> None:
        """Its variables, and those of the functions in its module that it calls."""
        if function in self._noted or not _is_users(function):
            return
        self._noted.add(function)
        for variable in _variables(function):
            value = variable.value
            if isinstance(value, types.FunctionType):
                if value.__globals__ is function.__globals__:
                    self._note_function(value)
            elif not (callable(value) or isinstance(value, types.ModuleType)):
                self._held.add(variable)
                self._outer.append(Snapshot(value))

    def note_write(self, block: Block, name: str, old: object) -> None:
        self.note_block(block)
        self._assigned.setdefault((id(block), name), (block, old))

    def _values(self) -> list[object]:
        return [vars(block).get(name, ABSENT) for (_, name), (block, _) in self._assigned.items()]

    @property
    def is_written(self) -> bool:
        return bool(self._assigned) or not self._held.holds()

    @property
    def is_as_before(self) -> bool:
        """Whether all that the trace wrote is equal to what was there."""
        before = Snapshot([old for _, old in self._assigned.values()])
        return before.is_like(Snapshot(self._values())) and self._held.is_like(
            Snapshot(*self._held.roots)
        )

    def replaced(self) -> list[object]:
        """What attributes and containers held before the trace, and hold no longer."""
        return [*(old for _, old in self._assigned.values()), *self._held.removed()]

    def restore(self) -> None:
        """Take back what the trace wrote, except for new layers and parameters."""
        self._held.restore()
        for ((_, name), (block, old)), new in zip(self._assigned.items(), self._values()):
            if isinstance(new, Parameter) or any(new is x for x in block._children.values()):
                continue
            vars(block).pop(name, None)
            if old is not ABSENT:
                vars(block)[name] = old

    def count_as_edits(self) -> None:
        """Other traces have left other values in what this one wrote, and so must run again."""
        for block, _ in self._assigned.values():
            block._edited()

    def seal(self) -> None:
        """From now on, `holds` compares with the present state.

        Global containers that the traced code itself changes are taken for logs, and left out.
        """
        outer = [root for each in self._outer if each.holds() for root in each.roots]
        roots = [*self._held.roots, *self._values(), *outer]
        counting = [x for x in roots if isinstance(x, EditedDict)]
        self._counting = Snapshot(*counting)
        others = (x for x in roots if not isinstance(x, EditedDict))
        self._held = Snapshot(*others, *(value for x in counting for value in x.values()))
        self._checked = Edits.latest
        self._editions = [(weakref.ref(x), _edition(x)) for x in self._blocks.values()]
        self._outer, self._noted, self._assigned = [], set(), {}

    def holds(self) -> bool:
        if self._checked != (latest := Edits.latest):
            is_same = (
                (x := ref()) is not None and _edition(x) == then for ref, then in self._editions
            )
            if not (all(is_same) and self._counting.holds()):
                return False
            self._checked = latest
        return self._held.is_empty or self._held.holds()
