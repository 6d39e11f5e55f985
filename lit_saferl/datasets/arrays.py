"""Named arrays, from memory or a file: which is which field, and reading them a block at a time."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.datasets.log import ENDINGS, FLAGS, Log, check_fields, check_room, row_blocks
from lit_saferl.datasets.options import NAMES, Reading
from lit_saferl.errors import DatasetError, EnvError, SettingError, did_you_mean
from lit_saferl.spaces import ObservationCodec

_OMNISAFE = {"obs", "action", "reward", "cost", "next_obs", "done"}
_LABELS = ("episode", "env")


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterable[np.ndarray]]
    """Its rows, some at a time."""


def sliced(array: Any) -> Stored:
    """For whatever has NumPy's `shape`, `dtype` and slices."""
    return Stored(array.shape or (), array.dtype, lambda: (array[rows] for rows in row_blocks(array.shape)))


def read_mapping(arrays: Mapping[str, Any], reading: Reading, observation_space: Space[Any] | None) -> Log:
    name = "The dataset"
    keys = [key for key in arrays if isinstance(key, str)]
    observations = [key for field, key in _find(name, keys, reading).items() if field.endswith("observation")]

    def header(key: str) -> Stored:
        values = arrays[key]
        try:
            if key in observations and _needs_flattening(values, observation_space):
                assert observation_space is not None
                values = ObservationCodec(observation_space).flatten_batch(values)
            elif isinstance(values, Mapping):
                raise DatasetError(f"{name}'s {key} is a dict. Give the env or observation_space that it belongs to.")
            if isinstance(values, Tensor):
                values = (values.float() if values.is_floating_point() else values).numpy(force=True)
            return sliced(np.asarray(values))
        except EnvError as error:
            raise DatasetError(f"{name}'s {key} does not fit the observation space. {error}") from error
        except ValueError as error:
            raise DatasetError(f"{name}'s {key} is not an array. Give every row the same length.") from error

    return read_arrays(name, keys, header, reading)


def read_arrays(name: str, keys: Collection[str], header: Callable[[str], Stored], reading: Reading) -> Log:
    """Check every header, and only then read. Arrays that are no field are never touched."""
    found = _find(name, keys, reading)
    if "env" not in reading.named():
        usual = (key for key in keys if key.lower() in NAMES["env"] and key not in found.values())
        if copies := next((key for key in usual if _labels_rows(key, found["observation"], header)), None):
            found["env"] = copies
    stored = {field: header(key) for field, key in found.items()}
    for field, (shape, dtype, _) in stored.items():
        subject = f"{name}'s {found[field]}"
        if dtype.kind not in ("biufSU" if field in _LABELS else "biuf"):
            kind = "Python objects, which are never unpickled" if dtype.kind == "O" else f"{dtype} values"
            raise DatasetError(f"{subject} holds {kind}. Store it as one array of numbers.")
        if not shape or min(shape) < 1:
            raise DatasetError(f"{subject} has shape {shape}, with no rows of values. Give a row for each step.")
        if shape[0] != (rows := stored["observation"].shape[0]):
            raise DatasetError(
                f"{subject} has {shape[0]:,} rows and its {found['observation']} {rows:,}, so row "
                f"{min(rows, shape[0]):,} is incomplete. Give every field one row for each step."
            )
        if field in (*ENDINGS, "env") and math.prod(shape[1:]) != 1:
            raise DatasetError(f"{subject} has shape {shape}. Give one value for each row, episode after episode.")
        if field in ("reward", "cost") and math.prod(shape[2:]) != 1:
            raise DatasetError(f"{subject} has shape {shape}. Give (rows,) or (rows, components).")
    sizes = {field: math.prod(each.shape) * _dtype(field, each).itemsize for field, each in stored.items()}
    check_room(name, sum(sizes.values()) + sizes["observation"] * ("next_observation" not in sizes))
    omnisafe = set(found.values()) == _OMNISAFE and all(
        stored[field].shape[1:] == (1,) for field in ("reward", "cost", "done")
    )
    arrays = {field: _read(f"{name}'s {found[field]}", field, each) for field, each in stored.items()}
    return Log(name, arrays, omnisafe=omnisafe)


def _find(name: str, keys: Collection[str], reading: Reading) -> dict[str, str]:
    """Each field's key."""
    named, found = reading.named(), {}
    taken = {key for given in named.values() for key in given}
    for field, usual in NAMES.items():
        if field == "env" and field not in named:  # Its usual names count only if they hold a label for each row.
            continue
        matches = named.get(field) or [key for key in keys if key.lower() in usual and key not in taken]
        if len(matches) > 1:
            raise DatasetError(
                f"{name}'s {field} could be {' or '.join(matches)}. Name one with reading.columns, as [{field}=NAME]."
            )
        if matches and matches[0] not in keys:
            raise SettingError(
                f"reading.columns names {matches[0]!r}, which is not in the data.{did_you_mean(matches[0], keys)}"
            )
        if matches:
            found[field] = matches[0]
    check_fields(name, found, keys)
    return found


def _labels_rows(key: str, observation: str, header: Callable[[str], Stored]) -> bool:
    """Whether `key` holds a whole number or a name for each row. Under `env` there may also be a task's name."""
    try:
        shape, dtype, blocks = header(key)
    except DatasetError:
        return False
    rows = header(observation).shape[:1]
    if shape not in (rows, (*rows, 1)) or dtype.kind not in "iufSU":
        return False
    return dtype.kind != "f" or all((block == block.round()).all() for block in blocks())


def _needs_flattening(values: Any, space: Space[Any] | None) -> bool:
    if space is None or isinstance(space, spaces.Box):
        return False
    return isinstance(values, Mapping | tuple) or np.shape(values)[1:] != (ObservationCodec(space).size,)


def _dtype(field: str, stored: Stored) -> np.dtype:
    return stored.dtype if field in _LABELS else np.dtype(bool if field in FLAGS else np.float32)


def _read(subject: str, field: str, stored: Stored) -> np.ndarray:
    array, start = np.empty(stored.shape, _dtype(field, stored)), 0
    for block in stored.blocks():
        if field in FLAGS and (wrong := (block != 0) & (block != 1)).any():
            row = int(wrong.argmax())
            raise DatasetError(f"{subject} is {block.flat[row]} in row {start + row:,}. A flag must be 0 or 1.")
        with np.errstate(over="ignore"):  # What float32 cannot hold is named later, as not finite.
            array[start : start + len(block)] = block
        start += len(block)
    return array.ravel() if field in ENDINGS else array
