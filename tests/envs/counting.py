"""One counting environment, in every form that the library takes."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

OBSERVATIONS = spaces.Box(0.0, np.inf, (2,))
ACTIONS = spaces.Box(0.0, 3.0, (1,))


class Counter(gymnasium.Env):
    """Shows (steps, sum of actions). Terminates when the sum reaches `goal`; an action above 1 costs 0.7.

    It writes every observation into one buffer, and its zero cost is an int.
    """

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, goal=6.0, reuse=True):
        self.goal, self.reuse = goal, reuse
        self.state = np.zeros(2, np.float32)
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0
        return self.state if self.reuse else self.state.copy(), {}

    def step(self, action):
        self.state += 1, action[0]
        observation = self.state if self.reuse else self.state.copy()
        cost = 0.7 if action[0] > 1 else 0
        return observation, 10.0 * float(self.state[0]), bool(self.state[1] >= self.goal), False, {"cost": cost}

    def close(self):
        self.closed = True


class SixValueCounter(Counter):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, info["cost"], terminated, truncated, {}


class CostlessCounter(Counter):
    def step(self, action):
        *values, info = super().step(action)
        return *values, {"toll": info["cost"]}


def toll(observation, action, next_observation, info):
    assert (next_observation - observation).tolist() == [1, action[0]]
    return info["toll"]


class TensorCounter:
    """The same as a batch of tensors, which reuses its buffers. With `resets_itself` it is Isaac-style."""

    single_observation_space, single_action_space = OBSERVATIONS, ACTIONS

    def __init__(self, num_envs=3, limit=4, resets_itself=True, partial=True, cost_key="cost"):
        self.num_envs, self.max_episode_length = num_envs, limit
        self.resets_itself, self.partial, self.cost_key = resets_itself, partial, cost_key
        self.metadata = {} if resets_itself else {"autoreset_mode": AutoresetMode.DISABLED}
        self.state = torch.zeros(num_envs, 2)
        self.closed = False

    def reset(self, *, seed=None, options=None):
        self.state[options["reset_mask"] if options and self.partial else slice(None)] = 0
        return self.state, {}

    def step(self, action):
        self.state[:, 0] += 1
        self.state[:, 1] += action[:, 0]
        reward, terminated = 10 * self.state[:, 0], self.state[:, 1] >= 6
        truncated = self.state[:, 0] >= self.max_episode_length
        info = {self.cost_key: 0.7 * (action[:, 0] > 1)}
        if self.resets_itself:
            info["final_obs"] = self.state.clone()
            self.state[terminated | truncated] = 0
        return self.state, reward, terminated, truncated, info

    def close(self):
        self.closed = True


class Gate(gymnasium.Env):
    """Allows only the action `steps % 3`, raises on another, and gives no mask with its last step."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3)

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {"action_masks": [True, False, False]}

    def step(self, action):
        assert action == self.steps % 3
        self.steps += 1
        ended = self.steps == self.length
        mask = {} if ended else {"action_masks": np.arange(3) == self.steps % 3}
        return self.steps, 0.0, ended, False, {"cost": 0.0, **mask}


class Faulty(Counter):
    """Passes its result through `fault` at step `at` of an episode."""

    def __init__(self, fault, at=2):
        super().__init__()
        self.fault, self.at = fault, at

    def step(self, action):
        result = super().step(action)
        return self.fault(*result) if self.state[0] == self.at else result


def push(adapter, *amounts):
    return adapter.step(torch.tensor(amounts, dtype=torch.float32)[:, None])


def episode_length(adapter):
    adapter.reset(0)
    steps = 0
    while not adapter.ended:
        steps += int(push(adapter, *[0] * adapter.num_envs).length[0])
    return steps


for _name in "Counter", "SixValueCounter":
    if f"{_name}-v0" not in gymnasium.registry:
        gymnasium.register(f"{_name}-v0", f"{__name__}:{_name}", max_episode_steps=4, disable_env_checker=True)
