"""What the wrappers share."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

Env = gymnasium.Env[Any, Any]


class Wrapper(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Records its `settings`, so that `gymnasium.make(env.spec)` can apply it again."""

    def __init__(self, env: Env, **settings: Any) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, **settings)
        gymnasium.Wrapper.__init__(self, env)


class ObservationWrapper(Wrapper):
    """Like Gymnasium's, but for a step of any length, and for the last observation under `AutoReset`."""

    def observation(self, observation: Any) -> Any:
        raise NotImplementedError

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self.observation(observation), info

    def step(self, action: Any) -> Any:
        step: Any = self.env.step(action)
        observation, *middle, info = step
        if "final_obs" in info:
            info = {**info, "final_obs": self.final_observation(info["final_obs"])}
        return self.observation(observation), *middle, info

    def final_observation(self, observation: Any) -> Any:
        return self.observation(observation)


def episode_over(step: Any) -> bool:
    """Whether a step of four, five or six values is the last; with a flag for each agent, for them all."""
    first, second = step[-2], step[-2 if len(step) == 4 else -3]
    if isinstance(first, Mapping):
        return all(first.get(agent) or second.get(agent) for agent in {*first, *second})
    return bool(np.logical_or(first, second).all())
