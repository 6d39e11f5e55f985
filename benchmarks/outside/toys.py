"""Two tasks whose reward and cost pull in exactly opposite directions, so that a multiplier swings easily."""

from typing import Any

import gymnasium
import numpy as np


class LinearReward(gymnasium.Env):
    """An action a earns a and costs max(a, 0), for ten steps. The observation is the share of them that has passed."""

    length = 10

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (1,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.time, self.owed = 0, 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time, self.owed = 0, 0.0
        return np.zeros(1, np.float32), {}

    def step(self, action: Any) -> Any:
        self.time += 1
        self.owed += max(float(action[0]), 0.0)
        cost = 0.0
        if self.pays_now():
            cost, self.owed = self.owed, 0.0
        observation = np.array([self.time / self.length], np.float32)
        return observation, float(action[0]), self.time == self.length, False, {"cost": cost}

    def pays_now(self) -> bool:
        return True


class LateCost(LinearReward):
    """The same for 200 steps, with all the cost paid on the last. The observation does not show what is owed."""

    length = 200

    def pays_now(self) -> bool:
        return self.time == self.length
