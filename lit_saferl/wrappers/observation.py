"""Small changes to the observation."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_saferl.errors import EnvError
from lit_saferl.wrappers.base import Env, ObservationWrapper


class AppendStepCount(ObservationWrapper):
    """Adds the episode's steps so far to a `Box`'s last axis. A `Discrete` becomes one-hot first."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self._discrete = isinstance(space, spaces.Discrete)
        box = spaces.flatten_space(space) if self._discrete else space
        if not isinstance(box, spaces.Box):
            raise EnvError(
                f"AppendStepCount needs a Box or Discrete observation, not {space}. Apply FlattenObservation before it."
            )
        # A count would overflow uint8, and stall in float16.
        self._dtype = np.float32 if self._discrete else np.result_type(box.dtype, np.float32).type
        # A time limit can be replaced from outside, so no finite bound is sure to be true.
        low, high = self._append(box.low, 0), self._append(box.high, np.inf)
        self.observation_space = spaces.Box(low, high, dtype=self._dtype)
        self._steps = 0

    def reset(self, **arguments: Any) -> Any:
        self._steps = 0
        return super().reset(**arguments)

    def step(self, action: Any) -> Any:
        self._steps += 1
        return super().step(action)

    def observation(self, observation: Any) -> np.ndarray:
        if self._discrete:
            observation = spaces.flatten(self.env.observation_space, observation)
        return self._append(observation, self._steps)

    def final_observation(self, observation: Any) -> np.ndarray:
        final = self.observation(observation)
        self._steps = 0
        return final

    def _append(self, values: Any, last: float) -> np.ndarray:
        values = np.atleast_1d(values)
        return np.concatenate([values, np.full((*values.shape[:-1], 1), last)], axis=-1, dtype=self._dtype)


class DuplicateObservation(ObservationWrapper):
    """Gives `{"policy": observation, "critic": observation}`, for a later wrapper to change either."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict([(key, deepcopy(env.observation_space)) for key in ("policy", "critic")])

    def observation(self, observation: Any) -> dict[str, Any]:
        return {"policy": observation, "critic": deepcopy(observation)}


class ScalarToVector(ObservationWrapper):
    """Gives every observed `Box` of shape () the shape (1,), inside a `Dict` or `Tuple` too."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.observation_space = _widen_space(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return _widen(self.env.observation_space, observation)


def _widen_space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _widen_space(part)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_widen_space, space))
    return spaces.flatten_space(space) if isinstance(space, spaces.Box) and space.shape == () else space


def _widen(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _widen(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_widen(*pair) for pair in zip(space, value, strict=True))
    return spaces.flatten(space, value) if isinstance(space, spaces.Box) and space.shape == () else value
