"""The store over several processes or machines, on MPI's collective operations."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gluonnx.base import MXNetError
from gluonnx.ir.types import Array
from gluonnx.kvstore.store import KVStore, add_up
from gluonnx.kvstore.workers import Collective, Key, workers
from gluonnx.ndarray.ndarray import NDArray

# MXNet's launcher and MPI's own say in these how many workers they started.
_WORKER_COUNTS = ("DMLC_NUM_WORKER", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class MPIStore(KVStore):
    """Every worker holds all values and makes the same updates, so there are no servers.

    Each worker's nth push of a key goes into one sum. A pull waits for the sums of its key.
    """

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self._workers = workers()
        self._number: int | None = None
        for name in _WORKER_COUNTS:
            if os.environ.get(name, str(self.num_workers)) != str(self.num_workers):
                raise MXNetError(
                    f"{name} is {os.environ[name]!r}, but MPI has {self.num_workers} workers; "
                    "start the program with the mpiexec of the library that mpi4py uses"
                )

    @property
    def rank(self) -> int:
        return self._workers.rank

    @property
    def num_workers(self) -> int:
        return self._workers.count

    def _summed(self, name: Any, arrays: list[NDArray]) -> Array:
        return self._compressed(name, add_up([x._data for x in arrays]))

    def _key(self, name: int | str | None) -> Key:
        if self._number is None:  # not before, since a worker may make a store to ask its rank
            self._number = next(self._workers.store_numbers)
        return Key(self._number, name.item() if isinstance(name, np.generic) else name)

    def _exchange(
        self, name: int | str | None, how: Collective, values: Array, then: Callable[[Array], None]
    ) -> None:
        self._workers.post(self._key(name), how, values, then)

    def _wait(self, name: int | str | None) -> None:
        if self._number is not None:
            self._workers.wait(self._key(name))
