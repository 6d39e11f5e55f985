import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import lit_saferl


class Seeded(gymnasium.Env):
    """The seed fixes an episode's length, 1 to 20. Each step earns `reward` and costs `cost`."""

    observation_space = Box(0.0, 20.0, (1,))
    action_space = Box(-1.0, 1.0, (1,))

    def __init__(self, reward=1.0, cost=0.5):
        self.reward, self.cost = np.array(reward), np.array(cost)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.steps = int(self.np_random.integers(1, 21)), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"cost": self.cost, "steps": self.steps, "push": float(action[0]), "place": "road"}
        return np.array([self.steps], np.float32), self.reward, self.steps == self.length, False, info


class Careless(Seeded):
    """Draws from the global generators."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.rand() + torch.rand(()).item(), *rest  # noqa: NPY002


class Unmasked(Seeded):
    action_space = Discrete(3)

    def step(self, action):
        return super().step([action])


class Masked(Unmasked):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_masks": [True, False, True]}

    def step(self, action):
        assert action != 1
        *step, info = super().step(action)
        return *step, {**info, "action_masks": [True, False, True]}


def untrained(env, **settings):
    return lit_saferl.PPO(env, seed=0, **settings).policy


class Lottery(gymnasium.Env):
    """An episode is one step, which costs `size` with probability `rate`."""

    observation_space = Box(0.0, 1.0, (1,))
    action_space = Box(-1.0, 1.0, (1,))

    def __init__(self, rate=0.02, size=1.0):
        self.rate, self.size = rate, size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {"cost": self.draw()}

    def draw(self):
        return self.size * float(self.np_random.random() < self.rate)


class OwnGenerator(Lottery):
    """Ignores the seed of `reset`, so all its copies draw the same costs."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def draw(self):
        return self.rng.exponential(1.5)
