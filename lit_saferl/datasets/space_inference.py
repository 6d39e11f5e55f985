"""The spaces that data belongs to, and whether it fits them."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from lit_saferl.datasets.log import Log, row_blocks
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import DatasetError, SettingError
from lit_saferl.spaces import ActionCodec, ObservationCodec

ROUNDING = 1e-4
"""How far outside its bounds an action may lie and be clipped unasked, relative to their size."""
_CURE = "Give the environment that the data came from, with the same env_kwargs and wrappers."


def checked_box(space: Space[Any]) -> spaces.Box:
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise DatasetError(
            f"Offline learning takes a Box of floats for actions, not {space}. Train an on-policy algorithm instead."
        )
    return space


def observation_space_of(log: Log, given: Space[Any] | None) -> Space[Any]:
    shape = log.arrays["observation"].shape[1:] or (1,)
    own = log.observation_space
    space = given if given is not None else own if own is not None else spaces.Box(-np.inf, np.inf, shape)
    codec = ObservationCodec(space)
    if own is not None and given is not None and not _same_layout(ObservationCodec(own), codec):
        raise DatasetError(f"{log.name}'s observation space is {own}, and the environment's {given}. {_CURE}")
    if shape != (codec.size,) and not (isinstance(space, spaces.Box) and shape == space.shape):
        raise DatasetError(
            f"{log.name}'s observations have shape {shape}, but {space} has {codec.size:,} numbers. {_CURE}"
        )
    return space


def fitted_actions(log: Log, given: Space[Any] | None, reading: Reading) -> tuple[np.ndarray, spaces.Box]:
    """(n, size) actions on the environment's scale and inside the space, and that space."""
    action = log.arrays["action"].reshape(len(log.arrays["action"]), -1)
    unit = reading.action_scale == "unit" or (reading.action_scale == "auto" and log.omnisafe)
    space = _action_space(log, given, reading, unit)
    if action.shape[1] != math.prod(space.shape):
        raise DatasetError(f"{log.name}'s actions have {action.shape[1]:,} numbers, but the space is {space}. {_CURE}")
    low, high = space.low.ravel(), space.high.ravel()
    if not unit:
        return _clipped(log, action, low, high, reading.clip_actions), space
    # OmniSafe logs its Gaussian's samples as drawn, and leaves the clipping to the environment.
    action = _clipped(log, action, -np.ones_like(low), np.ones_like(high), reading.clip_actions or log.omnisafe)
    if (low == -1).all() and (high == 1).all():
        return action, space
    if reading.action_scale == "auto":
        warnings.warn(
            f"{log.name} has OmniSafe's layout, so its actions are scaled from [-1, 1] to {space}. "
            "If they are on the environment's scale already, set reading.action_scale to env.",
            stacklevel=4,
        )
    return ActionCodec(space).to_env(torch.from_numpy(action)).float().reshape(action.shape).numpy(), space


def _same_layout(own: ObservationCodec, given: ObservationCodec) -> bool:
    if isinstance(own.space, spaces.Box) and len(own.space.shape) == 1:  # Flat rows say nothing of their parts.
        return own.size == given.size
    return [(part.name, part.shape) for part in own.parts] == [(part.name, part.shape) for part in given.parts]


def _action_space(log: Log, given: Space[Any] | None, reading: Reading, unit: bool) -> spaces.Box:
    action = log.arrays["action"]
    own = None if log.action_space is None else checked_box(log.action_space)
    if given is not None:
        box = checked_box(given)
        if own is not None and own.shape == box.shape and not np.allclose([own.low, own.high], [box.low, box.high]):
            warnings.warn(
                f"{log.name}'s action space is {own}, and the environment's {box}. Its actions are taken as they are.",
                stacklevel=5,
            )
        return box
    shape = own.shape if own is not None else action.shape[1:] or (1,)
    if reading.action_low is not None and reading.action_high is not None:
        return _stated_box(reading.action_low, reading.action_high, shape)
    if own is not None:
        return own
    if unit:
        return spaces.Box(-1, 1, shape)
    warnings.warn(
        f"{log.name} states no bounds for its actions, so their own range is taken. To test a policy on an environment "
        "later, give that one's bounds as reading.action_low and reading.action_high.",
        stacklevel=5,
    )
    low, high = action.min(axis=0).reshape(shape), action.max(axis=0).reshape(shape)
    # An action that never varies still needs a range to be scaled by.
    margin = np.where(low == high, ROUNDING * np.maximum(1, np.abs(low)), 0).astype(np.float32)
    return spaces.Box(low - margin, high + margin)


def _stated_box(lows: tuple[float, ...], highs: tuple[float, ...], shape: tuple[int, ...]) -> spaces.Box:
    size = math.prod(shape)
    if not {len(lows), len(highs)} <= {1, size}:
        raise SettingError(f"reading.action_low and action_high need one number, or one for each of {size} actions.")
    low, high = (np.resize(np.array(bound, np.float32), shape) for bound in (lows, highs))
    if (low >= high).any():
        raise SettingError(f"reading.action_low, {lows}, must be below reading.action_high, {highs}.")
    return spaces.Box(low, high)


def _clipped(log: Log, action: np.ndarray, low: np.ndarray, high: np.ndarray, allowed: bool) -> np.ndarray:
    low, high = low.astype(np.float32), high.astype(np.float32)
    slack = ROUNDING * np.abs(np.nan_to_num([low, high], posinf=0, neginf=0)).max(axis=0)
    if (action.min(axis=0) >= low).all() and (action.max(axis=0) <= high).all():
        return action
    for rows in () if allowed else row_blocks(action.shape):
        if (outside := (low - action[rows] > slack) | (action[rows] - high > slack)).any():
            row, column = np.argwhere(outside)[0].tolist()
            raise DatasetError(
                f"{log.name}'s action[{column}] is {action[rows][row, column]:g} in {log.place(rows.start + row)}, "
                f"outside its bounds of {low[column]:g} to {high[column]:g}. Check the environment and "
                "reading.action_scale, or set reading.clip_actions if the system itself clips such actions."
            )
    return action.clip(low, high)
