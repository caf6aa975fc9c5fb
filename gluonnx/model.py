"""Checkpoints: a symbol file and a parameter file under one prefix."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from gluonnx import upward
from gluonnx.base import missing
from gluonnx.converters.files import PathLike, naming, staged
from gluonnx.converters.params import by_variable
from gluonnx.ndarray import utils
from gluonnx.ndarray.ndarray import NDArray
from gluonnx.symbol import compose
from gluonnx.symbol.symbol import Symbol

__all__ = ["BatchEndParam", "load_checkpoint", "load_params", "save_checkpoint"]
__all__ += ["FeedForward"]  # noqa: F822

Params = dict[str, NDArray]


class BatchEndParam(NamedTuple):
    """What a batch callback is given. `locals` are the variables of the loop that calls it."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: dict[str, Any]


def tagged(args: Mapping[str, NDArray], aux: Mapping[str, NDArray]) -> Params:
    """The arrays under the names that they have in a `.params` file."""
    groups = {"arg": args, "aux": aux}
    return {f"{tag}:{name}": x for tag, group in groups.items() for name, x in group.items()}


def checkpoint_files(prefix: PathLike, epoch: int) -> tuple[str, str]:
    return f"{os.fspath(prefix)}-symbol.json", f"{os.fspath(prefix)}-{epoch:04d}.params"


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write `PREFIX-symbol.json` and `PREFIX-EPOCH.params`: both, or on a failure neither."""
    symbol_file, params_file = checkpoint_files(prefix, epoch)
    paths = [params_file] if symbol is None else [symbol_file, params_file]
    with staged(*paths) as drafts:
        if symbol is not None:
            symbol.save(drafts[0], remove_amp_cast)
        utils.save(drafts[-1], tagged(arg_params, aux_params))


def read_groups(path: PathLike, aux_names: list[str]) -> tuple[Params, Params]:
    """The arguments and the auxiliary states in a file, whose names need not be tagged."""
    stored = utils.load(path)
    with naming(path):
        arrays = by_variable(stored)
    aux = {
        name: x
        for name, x in arrays.items()
        if f"aux:{name}" in stored or (name in stored and name in aux_names)
    }
    return {name: x for name, x in arrays.items() if name not in aux}, aux


def load_params(prefix: PathLike, epoch: int) -> tuple[Params, Params]:
    """The arguments and the auxiliary states in `PREFIX-EPOCH.params`."""
    return read_groups(checkpoint_files(prefix, epoch)[1], [])


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[Symbol, Params, Params]:
    """The symbol, the arguments and the auxiliary states that `save_checkpoint` wrote."""
    symbol_file, params_file = checkpoint_files(prefix, epoch)
    symbol = compose.load(symbol_file)
    return symbol, *read_groups(params_file, symbol.list_auxiliary_states())


def __getattr__(name: str) -> Any:
    if name != "FeedForward":
        raise missing(__name__, name)
    return upward.find(name)
