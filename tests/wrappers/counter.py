import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Step t observes t, earns t and costs t × `unit`. It writes into the same buffers every time."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, values=5, length=5, unit=0.5, truncates=False, render_mode=None):
        self.observation_space = spaces.Box(0, length, (1,))
        self.action_space = spaces.Discrete(2)
        self.values, self.length, self.truncates, self.render_mode = values, length, truncates, render_mode
        self.unit = np.array(unit)
        self.observation, self.cost, self.info = np.zeros(1, np.float32), np.zeros(self.unit.shape), {}
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.observation[0] = self.cost[...] = 0
        self.info.clear()
        return self.observation, self.info

    def step(self, action):
        assert self.time < self.length, "stepped past the end"
        self.time += 1
        self.observation[0], self.cost[...] = self.time, self.time * self.unit
        cost = self.cost if self.cost.ndim else self.cost.item()
        done = self.time == self.length
        flags = (done and not self.truncates, done and self.truncates)
        if self.values == 6:
            return self.observation, float(self.time), cost, *flags, self.info
        self.info["cost"] = cost
        if self.values == 4:
            self.info["TimeLimit.truncated"] = flags[1]
            flags = (done,)
        return self.observation, float(self.time), *flags, self.info

    def render(self):
        frame = np.zeros((8, 12, 3), np.uint8)
        frame[:, :6, 0] = 40 * self.time
        return frame

    def close(self):
        self.closed = True


class Sampler(gymnasium.Env):
    """Observes samples of any space, and costs 0.7 a step."""

    def __init__(self, space, values=5, info=None):
        self.observation_space, self.action_space = space, spaces.Discrete(2)
        self.values, self.info = values, info or {}
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.observation = self.observation_space.sample()
        return self.observation, self.info

    def step(self, action):
        observation, info = self.reset()
        if self.values == 6:
            return observation, 1.0, 0.7, False, False, info
        return observation, 1.0, False, False, {**info, "cost": 0.7}


def cost_of(step):
    return step[2] if len(step) == 6 else step[-1]["cost"]
