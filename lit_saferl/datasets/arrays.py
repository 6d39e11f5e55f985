"""Named arrays, from memory or a file: which one is which field, and whether its shape and type fit."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.datasets.log import ENDINGS, FLAGS, LABELS, Log, check_fields, check_memory
from lit_saferl.datasets.options import NAMES, Reading
from lit_saferl.errors import DatasetError, EnvError, SettingError, did_you_mean
from lit_saferl.spaces import ActionCodec, ObservationCodec

_OMNISAFE = {"obs", "action", "reward", "cost", "next_obs", "done"}


def read_mapping(
    arrays: Mapping[str, Any], reading: Reading, observation_space: Space[Any] | None, action_space: Space[Any] | None
) -> Log:
    name = "The dataset"
    keys = [key for key in arrays if isinstance(key, str)]
    found = find_keys(name, keys, reading)
    observations = [key for field, key in found.items() if field.endswith("observation")]

    def get(key: str) -> np.ndarray:
        values = arrays[key]
        try:
            if key in observations and _needs_flattening(values, observation_space):
                assert observation_space is not None
                values = ObservationCodec(observation_space).flatten_batch(values)
            elif key == found["action"] and isinstance(action_space, spaces.Dict | spaces.Tuple):
                values = _flat_actions(name, values, ActionCodec(action_space))
            elif isinstance(values, Mapping):
                raise DatasetError(f"{name}'s {key} is a dict. Give the env or the space that it belongs to.")
            if isinstance(values, Tensor):
                values = (values.float() if values.is_floating_point() else values).numpy(force=True)
            return np.asarray(values)
        except EnvError as error:
            raise DatasetError(f"{name}'s {key} does not fit the observation space. {error}") from error
        except ValueError as error:
            raise DatasetError(f"{name}'s {key} is not an array. Give every row the same length.") from error

    return read_arrays(name, keys, get, reading)


def read_arrays(
    name: str, keys: Collection[str], get: Callable[[str], Any], reading: Reading, copy: bool = True
) -> Log:
    """Check every field's shape and type, and then convert them. Arrays that are no field are never touched.

    `get(key)` is a NumPy array or an HDF5 dataset. Without `copy`, arrays of the right type are used as they are.
    """
    found = find_keys(name, keys, reading)
    stored = {field: get(key) for field, key in found.items()}
    if "env" not in reading.named():
        candidates = (key for key in keys if key.lower() in NAMES["env"] and key not in found.values())
        if key := next((key for key in candidates if _labels_rows(get, key, stored["observation"])), None):
            found["env"], stored["env"] = key, get(key)
    for field, array in stored.items():
        subject, shape, dtype = f"{name}'s {found[field]}", array.shape, array.dtype
        if dtype.kind not in ("biufSU" if field in LABELS else "biuf"):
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
    dtypes = {field: _dtype(field, array) for field, array in stored.items()}
    sizes = {field: math.prod(array.shape) * dtypes[field].itemsize for field, array in stored.items()}
    allocated = sum(sizes[field] for field, array in stored.items() if copy or array.dtype != dtypes[field])
    check_memory(name, allocated + sizes["observation"] * ("next_observation" not in sizes))
    omnisafe = set(found.values()) == _OMNISAFE and all(
        stored[field].shape[1:] == (1,) for field in ("reward", "cost", "done")
    )
    arrays = {field: _converted(f"{name}'s {found[field]}", field, each, copy) for field, each in stored.items()}
    return Log(name, arrays, omnisafe=omnisafe)


def find_keys(name: str, keys: Collection[str], reading: Reading) -> dict[str, str]:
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


def _labels_rows(get: Callable[[str], Any], key: str, observation: Any) -> bool:
    """Whether `key` holds a whole number or a name for each row. Under `env` there may also be a task's name."""
    try:
        labels = get(key)
    except DatasetError:
        return False
    rows = (observation.shape or ())[:1]
    if labels.shape not in (rows, (*rows, 1)) or labels.dtype.kind not in "iufSU":
        return False
    return labels.dtype.kind != "f" or bool((np.asarray(labels) % 1 == 0).all())


def _flat_actions(name: str, values: Any, codec: ActionCodec) -> Any:
    """From Gymnasium's batched form, or from a list of what `step` was given. Flat rows stay as they are."""
    try:
        if isinstance(values, list) and values and isinstance(values[0], Mapping | tuple):
            return np.stack([codec.flatten(each) for each in values])
        return codec.flatten_batch(values) if isinstance(values, Mapping | tuple) else values
    except ValueError as error:
        raise DatasetError(f"{name}'s action does not fit the action space: {error}.") from error


def _needs_flattening(values: Any, space: Space[Any] | None) -> bool:
    if space is None or isinstance(space, spaces.Box):
        return False
    if isinstance(values, Mapping | tuple):
        return True
    shape, codec = np.shape(values)[1:], ObservationCodec(space)
    return shape != (codec.size,) and shape != (codec.one_hot_size,)


def _dtype(field: str, array: Any) -> np.dtype:
    return array.dtype if field in LABELS else np.dtype(bool if field in FLAGS else np.float32)


def _converted(subject: str, field: str, array: Any, copy: bool) -> np.ndarray:
    if field in FLAGS:
        array = np.ravel(array)
        if (wrong := (array != 0) & (array != 1)).any():
            row = int(wrong.argmax())
            raise DatasetError(f"{subject} is {array[row]} in row {row:,}. A flag must be 0 or 1.")
    with np.errstate(over="ignore"):  # Validation reports what float32 cannot hold, as not finite.
        array = np.array(array, _dtype(field, array), order="C", copy=copy or None)
    return array.ravel() if field in ENDINGS else array
