"""From what a reader found to a dataset that can be learned from."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from lit_saferl.datasets.actions import fit_masks, fitted_actions
from lit_saferl.datasets.dataset import Dataset
from lit_saferl.datasets.endings import end_flags, successors
from lit_saferl.datasets.log import REQUIRED, Log, row_blocks
from lit_saferl.datasets.options import Reading
from lit_saferl.datasets.ordering import put_in_order
from lit_saferl.datasets.space_inference import observation_space_of
from lit_saferl.errors import DatasetError, EnvError, SettingError
from lit_saferl.spaces import ObservationCodec


def validated(
    log: Log, reading: Reading, observation_space: Space[Any] | None, action_space: Space[Any] | None
) -> Dataset:
    arrays, count = log.arrays, len(log.arrays["observation"])
    observation_space = observation_space_of(log, observation_space)
    for field in (*REQUIRED, "next_observation"):
        if field in arrays:
            flat = arrays[field].reshape(count, -1)
            _check_finite(log, field, flat)
            if field != "action":  # Its shape may yet become the space's.
                arrays[field] = flat
    if "next_observation" in arrays and arrays["next_observation"].shape != arrays["observation"].shape:
        raise DatasetError(
            f"{log.name}'s next_observation has {arrays['next_observation'].shape[1]:,} numbers a row, and its "
            f"observation {arrays['observation'].shape[1]:,}. Give both the same columns."
        )
    arrays["action"], action_space = fitted_actions(log, action_space, reading)
    fit_masks(log, action_space)
    _compact_categories(log, observation_space)
    put_in_order(log, reading)
    terminated, truncated = end_flags(log, reading)
    following = arrays["next_observation"] if "next_observation" in arrays else successors(log, terminated, truncated)
    observation, action, reward, cost = (torch.from_numpy(arrays[field]) for field in REQUIRED)
    return Dataset(
        observation,
        action,
        reward,
        cost,
        torch.from_numpy(following),
        torch.from_numpy(terminated),
        torch.from_numpy(truncated),
        observation_space,
        action_space,
        log.action_repeat,
        torch.from_numpy(arrays["action_masks"]) if "action_masks" in arrays else None,
    )


def _compact_categories(log: Log, space: Space[Any]) -> None:
    """A file may hold a Discrete observation as its value, and format version 1 held every one as one-hot."""
    codec = ObservationCodec(space)
    for field in log.arrays.keys() & {"observation", "next_observation"}:
        rows = log.arrays[field]
        if rows.shape[1] == codec.one_hot_size != codec.size:
            log.arrays[field] = codec.conform(torch.from_numpy(rows), codec.one_hot).numpy()
        elif rows.shape[1] != codec.size:
            try:
                log.arrays[field] = codec.flatten_batch(rows.reshape(len(rows), *space.shape or ()))
            except EnvError as error:
                raise DatasetError(f"{log.name}'s {field} does not fit the observation space. {error}") from error


def check_limit(name: str, dataset: Dataset, limits: Sequence[float]) -> None:
    costs = dataset.episode_costs
    if len(limits) != costs.shape[1]:
        raise SettingError(
            f"cost_limit has {len(limits)} value(s), but the dataset's cost has {costs.shape[1]}. Give one for each."
        )
    if not (costs <= costs.new_tensor(limits)).all(dim=1).any():
        stated, least = (", ".join(f"{each:g}" for each in values) for values in (limits, costs.amin(0).tolist()))
        warnings.warn(
            f"{name} has no episode within the cost limit of {stated}: the lowest cost is {least}. A policy learned "
            "from it may not meet the limit. Add safer episodes, or raise cost_limit.",
            stacklevel=3,
        )


def _check_finite(log: Log, field: str, values: np.ndarray) -> None:
    for rows in row_blocks(values.shape):
        if not (finite := np.isfinite(values[rows])).all():
            row, column = np.argwhere(~finite)[0].tolist()
            entry = f"{field}[{column}]" if values.shape[1] > 1 else field
            raise DatasetError(
                f"{log.name}'s {entry} is {values[rows][row, column]} in {log.place(rows.start + row)}. "
                "Every value must be finite as a float32: mend it, or drop that episode."
            )
