"""`mx.kv`: key-value stores, which sum gradients over contexts and machines."""

from __future__ import annotations

from gluonnx.base import ArgumentError, UnsupportedError, refusing
from gluonnx.kvstore import kvstore
from gluonnx.kvstore.base import KVStoreBase
from gluonnx.kvstore.mpi import MPIStore
from gluonnx.kvstore.store import KVStore

__all__ = ["KVStore", "KVStoreBase", "create", "kvstore"]
__getattr__ = refusing(__name__)

_LOCAL = (
    "local",
    "device",
    "nccl",
    "local_update_cpu",
    "local_allreduce_cpu",
    "local_allreduce_device",
)
_SYNCHRONOUS = ("dist", "dist_sync", "dist_device_sync", "dist_sync_device")


def create(name: str = "local") -> KVStoreBase:
    """A store of this kind: `local` or `device` within a process, `dist_sync` over MPI.

    A class registered with `KVStoreBase.register` is made by its name.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"a kvstore's name must be text, not {type(name).__name__}")
    kind = name.lower()
    if kind in KVStoreBase.kv_registry:
        return KVStoreBase.kv_registry[kind]()
    if kind in _LOCAL:
        return KVStore(kind)
    if kind in _SYNCHRONOUS:
        return MPIStore(kind)
    if "async" in kind:
        raise UnsupportedError(f"kvstore {name!r} needs parameter servers; use dist_sync")
    raise ArgumentError(f"there is no kvstore {name!r:.80}; use local, device or dist_sync")
