"""Tiny environments and an encoder, importable by path."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces
from torch import nn


class Counter(gymnasium.Env):
    """Observes its step count t. Step t earns t and costs 1, whatever the action."""

    def __init__(self, length=4, terminated=False, truncated=True):
        self.observation_space = spaces.Box(0, 1000, (1,))
        self.action_space = spaces.Box(-1, 1, (1,))
        self.length, self.flags = length, (terminated, truncated)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        flags = [flag and self.t == self.length for flag in self.flags]
        return np.array([self.t], np.float32), float(self.t), *flags, {"cost": 1.0}


VECTOR = spaces.Box(-1, 1, (3,))
OBSERVATIONS = {
    "box": VECTOR,
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "discrete": spaces.Discrete(4, start=2),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "dict": spaces.Dict({"position": VECTOR, "gear": spaces.Discrete(3), "lamps": spaces.MultiBinary(2)}),
    "tuple": spaces.Tuple([spaces.Discrete(2), VECTOR]),
    "image": spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "image_and_vector": spaces.Dict({"camera": spaces.Box(0, 255, (6, 6), np.uint8), "position": VECTOR}),
    "privileged": spaces.Dict({"policy": VECTOR, "critic": spaces.Box(-1, 1, (4,))}),
    "large_discrete": spaces.Discrete(1_000_000, start=5),
    "frames": spaces.Box(0, 255, (2, 6, 6, 3), np.uint8),
}
ACTIONS = {
    "box": spaces.Box(np.float32([0, -1]), np.float32([1, 3])),
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([3, 2]),
    "masked": spaces.Discrete(3),
    "float64": spaces.Box(0.1, 0.7, (1,), np.float64),
    "switches": spaces.MultiBinary([2, 3]),
    "levels": spaces.Box(-2, 2, (2,), np.int32),
    "amounts": spaces.Box(0, 500, (2,), np.int64),
    "mixed": spaces.Dict(
        {"gear": spaces.Discrete(3, start=1), "pedals": spaces.Tuple([spaces.Box(0, 2, (2,)), spaces.MultiBinary(2)])}
    ),
}


class Noise(gymnasium.Env):
    """Random observations in episodes of 3 to 7 steps. Reward and cost follow the action; a stray one raises."""

    def __init__(self, observation="box", action="box", costs=1, rewards=1, cost_scale=1.0):
        self.observation_space = copy.deepcopy(OBSERVATIONS[observation])
        self.action_space = ACTIONS[action]
        self.masked, self.costs, self.rewards, self.cost_scale = action == "masked", costs, rewards, cost_scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.left = int(self.np_random.integers(3, 8))
        return self.observation_space.sample(), self._info()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.masked or self.mask[action]
        self.left -= 1
        effort = float(np.ravel(action["pedals"][0] if isinstance(action, dict) else action)[0])
        reward = effort if self.rewards == 1 else np.array([effort, -effort])
        cost = self.cost_scale * (effort if self.costs == 1 else np.array([effort, 0.5 * effort**2]))
        return self.observation_space.sample(), reward, self.left == 0, False, {"cost": cost, **self._info()}

    def _info(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        return {"action_masks": self.mask} if self.masked else {}


class Squash(nn.Module):
    """An encoder for the `dict` observation."""

    def __init__(self, space, width=5):
        super().__init__()
        self.layer = nn.Linear(space["position"].shape[0], width)

    def forward(self, observation):
        return self.layer(observation["position"]).tanh()
