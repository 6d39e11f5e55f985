"""The observation space that data belongs to, and whether it fits it."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_saferl.datasets.log import Log
from lit_saferl.errors import DatasetError
from lit_saferl.spaces import ObservationCodec

CURE = "Give the environment that the data came from, with the same env_kwargs and wrappers."


def observation_space_of(log: Log, given: Space[Any] | None) -> Space[Any]:
    shape = log.arrays["observation"].shape[1:] or (1,)
    own = log.observation_space
    space = given if given is not None else own if own is not None else spaces.Box(-np.inf, np.inf, shape)
    codec = ObservationCodec(space)
    if own is not None and given is not None and not _same_layout(ObservationCodec(own), codec):
        raise DatasetError(f"{log.name}'s observation space is {own}, and the environment's {given}. {CURE}")
    as_given = space.shape is not None and shape in (space.shape, (math.prod(space.shape),))
    if not (as_given or shape in ((codec.size,), (codec.one_hot_size,))):
        raise DatasetError(
            f"{log.name}'s observations have shape {shape}, but {space} has {codec.size:,} numbers. {CURE}"
        )
    return space


def _same_layout(own: ObservationCodec, given: ObservationCodec) -> bool:
    if isinstance(own.space, spaces.Box) and len(own.space.shape) == 1:  # Flat rows say nothing of their parts.
        return own.size == given.size
    return [(part.name, part.shape) for part in own.parts] == [(part.name, part.shape) for part in given.parts]
