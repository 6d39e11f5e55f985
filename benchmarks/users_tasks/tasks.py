"""Small environments, written as a user would, in which the limit binds and the best policy is known."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.optimize import linprog


class Timed(gymnasium.Env):
    """Truncates itself, and declares no episode length."""

    length = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        reward, cost = self.act(action)
        self.time += 1
        return self.observe(), reward, False, self.time == self.length, {"cost": cost, **self.info()}

    def info(self):
        return {}


class Workshop(Timed):
    """Each job is done by hand for 0.2, or on its own machine for 0.5, 1 or 2 at a cost of 1.

    The other machines are forbidden, and so is its own during the breakdowns in a quarter of the steps. Under a
    limit of 2, the best policy uses the machine on 2 of the 2.5 richest jobs that it can take: 2 × 2 + 8 × 0.2.
    """

    observation_space = spaces.Dict({"job": spaces.Discrete(3), "clock": spaces.Box(0, 10, (1,))})
    action_space = spaces.Discrete(4)

    def observe(self):
        self.job = int(self.np_random.integers(3))
        self.allowed = np.arange(4) == 3
        self.allowed[self.job] = self.np_random.random() > 0.25
        return {"job": self.job, "clock": np.array([self.time], np.float32)}

    def info(self):
        return {"action_masks": self.allowed}

    def act(self, action):
        if not self.allowed[action]:
            raise AssertionError(f"forbidden action {action}")
        return (0.2, 0.0) if action == 3 else ((0.5, 1.0, 2.0)[action], 1.0)


class Guess(Timed):
    """Naming the right side earns 1, either guess costs 1, and action 2 passes. Blind guesses earn a half."""

    action_space = spaces.Discrete(3)

    def act(self, action):
        return float(action == self.side), float(action != 2)


class Picture(Guess):
    observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8)

    def observe(self):
        self.side = int(self.np_random.integers(2))
        image = self.np_random.integers(0, 60, (6, 6, 1), np.uint8)
        image[self.np_random.integers(6), 3 * self.side + self.np_random.integers(3)] = 255
        return image


class Cue(Guess):
    """The side shows only at the first step, when guessing earns nothing."""

    observation_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        if self.time == 0:
            self.side = int(self.np_random.integers(2))
        return np.array([(2 * self.side - 1) * (self.time == 0)], np.float32)

    def act(self, action):
        reward, cost = super().act(action)
        return reward * (self.time > 0), cost


class Valves(Timed):
    """Two flows u, each earning u − u²/4. They cost u and 100 u, and a flow outside its bounds is an error.

    Reward is concave, so under limits (a, 100 b) the best policy holds the flows at a/10 and b/10.
    """

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Box(np.float32([0, 0.1]), np.float32([1, 1.5]))

    def observe(self):
        return np.array([self.time], np.float32)

    def act(self, action):
        if not self.action_space.contains(action):
            raise AssertionError(f"stray action {action}")
        return float((action - action**2 / 4).sum()), [float(action[0]), 100 * float(action[1])]


class Tap(Valves):
    """`Valves` with one cost, the sum of the flows. Under a limit d the best policy holds both at d/20."""

    def act(self, action):
        return super().act(action)[0], float(action.sum())


class Tug(Timed):
    """Two rewards pull the action to +0.6 and −0.6, so weights w put it at 0.6 (w₀ − w₁)/(w₀ + w₁)."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return np.array([self.time], np.float32)

    def act(self, action):
        return -np.square(action[0] - np.array([0.6, -0.6])), 0.0


class Shift(Timed):
    """Every step of work earns 1 and costs 1, so only stopping early, by action 1, can keep a limit."""

    observation_space = spaces.Discrete(11)
    action_space = spaces.Discrete(2)

    def observe(self):
        return self.time

    def act(self, action):
        return 1.0, 1.0

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, action == 1, truncated, info


def left_of_the_bay(observation, action, next_observation, info):
    """CartPole starts at 0, so it must drive to the right without dropping the pole."""
    return float(next_observation[0] < 0.2)


class Priced(Timed):
    """Each step has one of three prices, drawn afresh. A subclass gives a step's reward and cost at each price."""

    observation_space = spaces.Discrete(3)
    prices = (0.5, 1.0, 2.0)

    def observe(self):
        self.price = int(self.np_random.integers(3))
        return self.price

    def act(self, action):
        if not self.action_space.contains(action):
            raise AssertionError(f"stray action {action}")
        return self.outcome(self.prices[self.price], action)

    @classmethod
    def optimal_return(cls, limit):
        """A linear programme over how often each of `candidates` is taken at each price."""
        outcomes = np.array([[cls.outcome(price, action) for action in cls.candidates()] for price in cls.prices])
        rewards, costs = cls.length / 3 * outcomes.reshape(-1, 2).T
        one_each = np.kron(np.eye(3), np.ones(outcomes.shape[1]))
        return -linprog(-rewards, costs[None], [limit], one_each, np.ones(3)).fun


class Burners(Priced):
    """No burner, a clean one or a strong one, and its flow. Which is best, and at what flow, depends on the price."""

    action_space = spaces.Dict({"burner": spaces.Discrete(3), "flow": spaces.Box(0, 1, (1,))})

    @staticmethod
    def outcome(price, action):
        flow, (power, idle, dirt) = (
            float(action["flow"][0]),
            [(0, 0, 0), (1, 0.1, 0.5), (2, 0.3, 1.5)][action["burner"]],
        )
        return price * power * (flow - flow**2 / 2), idle + dirt * flow

    @staticmethod
    def candidates():
        return [{"burner": burner, "flow": [flow]} for burner in range(3) for flow in np.linspace(0, 1, 201)]


class Pumps(Priced):
    """Four pumps of different efficiency, each on or off. The first two share a pipe, and deliver less together."""

    action_space = spaces.MultiBinary(4)

    @staticmethod
    def outcome(price, action):
        delivered = np.dot(action, [1.0, 0.8, 0.6, 0.3]) - 0.5 * action[0] * action[1]
        return price * float(delivered), float(np.dot(action, [1.0, 0.5, 1.0, 0.4]))

    @staticmethod
    def candidates():
        return list(itertools.product((0, 1), repeat=4))
