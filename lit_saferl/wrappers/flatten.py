"""Any observation as one vector, or as one vector for each agent."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_saferl.errors import EnvError
from lit_saferl.wrappers.base import Env, ObservationWrapper


class FlattenObservation(ObservationWrapper):
    """Gymnasium's flattening, in which discrete parts become one-hot.

    With `keep_agent_axis` the result is (agents, features). The observation is then a `Tuple` with
    an entry for each agent, an array whose first axis is the agents, or a `Dict` of these.
    """

    def __init__(self, env: Env, keep_agent_axis: bool = False) -> None:
        super().__init__(env, keep_agent_axis=keep_agent_axis)
        space = env.observation_space
        if not space.is_np_flattenable:
            raise EnvError(f"{space} has no fixed size, so it cannot be flattened. Pad it to a Box first.")
        self._agents = _split_space(space) if keep_agent_axis else None
        if self._agents is None:
            self.observation_space = spaces.flatten_space(space)
            return
        rows: list[Any] = [spaces.flatten_space(agent) for agent in self._agents]
        if len({row.shape for row in rows}) != 1:
            raise EnvError(f"The agents of {space} observe different sizes. Pad them to one size first.")
        low, high = np.stack([row.low for row in rows]), np.stack([row.high for row in rows])
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: Any) -> Any:
        space = self.env.observation_space
        if self._agents is None:
            return spaces.flatten(space, observation)
        pairs = zip(self._agents, _split(space, observation), strict=True)
        rows: list[Any] = [spaces.flatten(*pair) for pair in pairs]
        return np.stack(rows)


def _split_space(space: Any) -> list[Any]:
    """Each agent's own space."""
    if isinstance(space, spaces.Tuple):
        return list(space)
    if isinstance(space, spaces.Dict):
        parts = [_split_space(part) for part in space.values()]
        if len({len(part) for part in parts}) != 1:
            raise EnvError(f"The entries of {space} disagree on the number of agents, their first axis.")
        return [spaces.Tuple(agent) for agent in zip(*parts, strict=True)]
    if isinstance(space, spaces.MultiDiscrete):
        return [space[agent] for agent in range(len(space.nvec))]
    if isinstance(space, spaces.Box | spaces.MultiBinary) and space.shape:
        box: Any = spaces.flatten_space(space)
        bounds = zip(box.low.reshape(space.shape[0], -1), box.high.reshape(space.shape[0], -1), strict=True)
        return [spaces.Box(low, high, dtype=box.dtype) for low, high in bounds]
    raise EnvError(f"{space} has no first axis for the agents. Give it one, or drop keep_agent_axis.")


def _split(space: Any, observation: Any) -> Any:
    """Each agent's own observation."""
    if isinstance(space, spaces.Dict):
        return zip(*(_split(part, observation[key]) for key, part in space.items()), strict=True)
    return observation
