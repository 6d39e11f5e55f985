"""Between an adapter's flat tensors and the observations and actions of the user's own spaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import SettingError
from lit_saferl.spaces import ActionCodec, ObservationCodec
from lit_saferl.spaces.leaves import Leaf, find_leaves


def leaf_values(leaf: Leaf, rows: np.ndarray) -> np.ndarray:
    """One array of the observation, as a new (envs, *its shape) of its own type, from flat `rows` (envs, features)."""
    values, space = rows[:, leaf.part.start : leaf.part.stop], leaf.space
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        heads = np.split(values, counts.cumsum()[:-1], axis=1)
        values = np.stack([head.argmax(1) for head in heads], 1) + np.ravel(space.start)
    return values.reshape(len(rows), *leaf.shape).astype(space.dtype)


def raw_observations(codec: ObservationCodec, rows: Tensor) -> list[Any]:
    """Flat `rows` (envs, features) as the observations that the environment gave, to float32's precision."""
    flat = rows.numpy(force=True)
    values = {leaf.path: leaf_values(leaf, flat) for leaf in find_leaves(codec.space)}

    def build(space: Space[Any], path: tuple[Any, ...], row: int) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: build(entry, (*path, key), row) for key, entry in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(build(entry, (*path, index), row) for index, entry in enumerate(space))
        return values[path][row] if path in values else np.zeros(space.shape or (), space.dtype)

    return [build(codec.space, (), row) for row in range(len(flat))]


def checked_actions(codec: ActionCodec, actions: Sequence[Any] | np.ndarray, mask: Tensor | None) -> Tensor:
    """A controller's `actions`, one for each copy, as (envs, *action shape). Those of a Box are clipped to it."""
    space: Any = codec.space
    rows = np.stack([_numbers(codec, action) for action in actions])
    if not codec.choices:
        return torch.from_numpy(rows.reshape(len(rows), *space.shape).clip(space.low, space.high).astype(space.dtype))
    indices = rows - np.ravel(space.start)
    if not (valid := ((indices >= 0) & (indices < codec.choices) & (indices % 1 == 0)).all(1)).all():
        raise _not_an_action(codec, actions[int(valid.argmin())])
    if mask is not None:
        columns = indices.astype(np.int64) + np.cumsum((0, *codec.choices[:-1]))
        if not np.take_along_axis(mask.numpy(force=True), columns, axis=1).all():
            raise SettingError(
                'The controller chose an action that info["action_masks"] forbids. '
                "Give it an argument named action_masks, and choose among the allowed actions."
            )
    return codec.to_env(torch.from_numpy(indices).long())


def _numbers(codec: ActionCodec, action: Any) -> np.ndarray:
    try:
        numbers = np.asarray(action.numpy(force=True) if isinstance(action, Tensor) else action, np.float64).ravel()
    except (TypeError, ValueError):
        raise _not_an_action(codec, action) from None
    if numbers.size != codec.size or not np.isfinite(numbers).all():
        raise _not_an_action(codec, action)
    return numbers


def _not_an_action(codec: ActionCodec, action: Any) -> SettingError:
    return SettingError(f"The controller returned {action!r}. It must return one finite action of {codec.space}.")
