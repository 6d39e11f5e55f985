"""Reading a vector environment's `info`: a dict of columns, where `_key` says which copies have `key`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_saferl.errors import EnvError

Columns = Mapping[str, Any]


def as_columns(info: Any, num_envs: int) -> Columns:
    """`info` as a dict of columns, where it is a list with a dict for each copy."""
    if isinstance(info, Mapping):
        return info
    if not isinstance(info, list | tuple | np.ndarray) or len(info) != num_envs:
        raise EnvError(f"The vector environment's info is {info!r}. Return a dict, or one for each copy.")
    columns: dict[str, Any] = {}
    for copy, entries in enumerate(info):
        for key, value in (entries or {}).items():
            columns.setdefault(key, np.full(num_envs, None))[copy] = value
            columns.setdefault(f"_{key}", np.zeros(num_envs, bool))[copy] = True
    return columns


def take(batched: Any, copy: int) -> Any:
    """One copy's share of a batched observation."""
    if isinstance(batched, Mapping):
        return {key: take(entry, copy) for key, entry in batched.items()}
    if isinstance(batched, tuple):
        return tuple(take(entry, copy) for entry in batched)
    return batched[copy]


def info_of(columns: Columns, copy: int, num_envs: int) -> dict[str, Any]:
    """One copy's `info`. An entry that is not a column is shared by all."""
    info: dict[str, Any] = {}
    for key, column in columns.items():
        is_flags = isinstance(key, str) and key.startswith("_") and key[1:] in columns
        if is_flags or (f"_{key}" in columns and not columns[f"_{key}"][copy]):
            continue
        if isinstance(column, Mapping):
            info[key] = info_of(column, copy, num_envs)
        elif isinstance(column, np.ndarray | Tensor | list) and _length(column) == num_envs:
            info[key] = column[copy]
        else:
            info[key] = column
    return info


def column_entry(column: Any, copy: int, num_envs: int) -> Any:
    """One copy's share of a column of `info`, which may be a dict of columns."""
    return info_of(column, copy, num_envs) if isinstance(column, Mapping) else take(column, copy)


def snapshot(value: Any) -> Any:
    """A copy of the arrays in `value`, which the environment may overwrite."""
    if isinstance(value, Mapping):
        return {key: snapshot(entry) for key, entry in value.items()}
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def is_ragged(column: Any) -> bool:
    """Whether `column` holds an object for each copy, rather than one array of numbers."""
    return isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype == object)


def as_tensor(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A copy of `values`, which does not pass through NumPy if they are a tensor already."""
    if isinstance(values, Tensor):
        return values.detach().to(device, dtype, copy=True)
    return torch.from_numpy(np.array(values)).to(device, dtype)


def _length(column: Any) -> int | None:
    return len(column) if isinstance(column, list) or column.ndim else None
