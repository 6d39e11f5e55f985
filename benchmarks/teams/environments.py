"""PettingZoo environments with a cost."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

WORTH = {"main": 2.0, "side": 1.0, "spare": 0.6}
STEPS, LIMIT = 20, 12.0


class Pumps(ParallelEnv):
    """Three pumps share one budget of energy. A flow f earns worth × demand × f, and costs f².

    Each sees only its own demand, which is uniform from 0.5 to 1.5. They have the same spaces, but differ in worth.
    """

    metadata = {"name": "pumps"}  # noqa: RUF012
    possible_agents, max_cycles = list(WORTH), STEPS
    _observations, _actions = spaces.Box(0.5, 1.5, (1,)), spaces.Box(0.0, 1.5, (1,))

    def __init__(self) -> None:
        self.random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observations

    def action_space(self, agent: str) -> spaces.Box:
        return self._actions

    def _demands(self) -> dict[str, np.ndarray]:
        self.demands = dict(zip(WORTH, 0.5 + self.random.random((len(WORTH), 1), np.float32), strict=True))
        return self.demands

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.steps = list(WORTH), 0
        return self._demands(), {name: {} for name in WORTH}

    def step(self, actions: dict[str, np.ndarray]) -> Any:
        self.steps += 1
        flows, over = {name: float(each[0]) for name, each in actions.items()}, self.steps == STEPS
        rewards = {name: WORTH[name] * float(self.demands[name][0]) * flow for name, flow in flows.items()}
        self.agents = [] if over else self.agents
        infos = {name: {"cost": flow**2} for name, flow in flows.items()}
        return self._demands(), rewards, dict.fromkeys(WORTH, False), dict.fromkeys(WORTH, over), infos


def pumps_optimum(limit: float = LIMIT) -> float:
    """By Cauchy-Schwarz, each flow is in proportion to worth × demand, whose mean square is 13/12 of the worth's.

    An equal flow for all earns 86% of this, and an equal budget for each 90%.
    """
    return float(np.sqrt(limit * STEPS * 13 / 12 * sum(worth**2 for worth in WORTH.values())))


class Speeding(BaseParallelWrapper):
    """As in SafePO: a cost of 1 above a speed. An agent sees the whole state and its one-hot index, standardised."""

    max_episode_steps = 1000

    def __init__(self, env: Any, threshold: float) -> None:
        super().__init__(env)
        self.threshold, count = threshold, len(env.possible_agents)
        env._get_obs = dict  # Its own local observations go unused, and would take a third of each step.
        self._indices = dict(zip(env.possible_agents, np.eye(count), strict=True))
        self._size = min(env.single_agent_env.observation_space.shape[0], 27)  # The rest of Ant's is contact forces.
        self._space = spaces.Box(-np.inf, np.inf, (self._size + count,), np.float64)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._space

    def state(self) -> np.ndarray:
        return self._state

    def _observations(self) -> dict[str, np.ndarray]:
        self._state = self.env.state()[: self._size]
        size = self._space.shape[0]
        mean = (self._state.sum() + 1) / size
        std = math.sqrt((self._state @ self._state + 1) / size - mean**2)
        return {name: (np.concatenate([self._state, index]) - mean) / std for name, index in self._indices.items()}

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        infos = self.env.reset(seed=seed)[1]
        return self._observations(), infos

    def step(self, actions: dict[str, np.ndarray]) -> Any:
        _, *outcome, infos = self.env.step(actions)
        info = next(iter(infos.values()))
        cost = float(math.hypot(info["x_velocity"], info.get("y_velocity", 0.0)) > self.threshold)
        return self._observations(), *outcome, {name: {"cost": cost} for name in infos}


def speeding(robot: str, split: str, threshold: float, **options: Any) -> Speeding:
    from gymnasium_robotics import mamujoco_v1

    return Speeding(mamujoco_v1.parallel_env(robot, split, agent_obsk=0, **options), threshold)


def collisions(observation: Any, action: Any, next_observation: np.ndarray, info: Any) -> float:
    """In simple spread with three agents: half a collision for each other agent that this one touches."""
    others = next_observation[10:14].reshape(2, 2)
    return 0.5 * float((np.linalg.norm(others, axis=1) < 0.3).sum())
