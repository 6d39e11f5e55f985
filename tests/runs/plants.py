"""A module of the user's, for runs in other processes."""

import os

import gymnasium
import numpy as np


class Plant(gymnasium.Env):
    """An action a earns a and costs max(a, 0), for ten steps."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.clock, self.steps = self.clock + 1, self.steps + 1
        if self.steps > 50 and self.fault == "raises":
            raise RuntimeError("The valve is stuck.")
        if self.steps > 50 and self.fault == "dies":
            os._exit(3)
        info = {"cost": max(float(action[0]), 0.0)}
        return self.np_random.random(1, np.float32), float(action[0]), False, self.clock == 10, info
