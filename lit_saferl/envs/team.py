"""A PettingZoo `ParallelEnv` as one Gymnasium environment. It is known by its attributes, so nothing is imported."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from lit_saferl.config.team import Team
from lit_saferl.envs import faults
from lit_saferl.envs.cost_function import CostFunction
from lit_saferl.errors import EnvError
from lit_saferl.spaces import ActionCodec
from lit_saferl.spaces.team import ACTIVE, OBSERVATIONS, blank, joint_space, own_mask

MAX_AGENTS = 1024
MASKED = "masked_agents"


def has_agents(env: Any) -> bool:
    return not isinstance(env, type) and hasattr(env, "possible_agents") and hasattr(env, "step")


def check_parallel(env: Any) -> None:
    if hasattr(env, "agent_iter"):
        raise EnvError(
            "This is a turn-based (AEC) environment, and a team must act together. Give its parallel_env, or convert "
            "it with pettingzoo.utils.aec_to_parallel (turn_based_aec_to_parallel if only one agent acts at a time)."
        )
    if not 0 < len(env.possible_agents) <= MAX_AGENTS:
        raise EnvError(f"possible_agents must list from 1 to {MAX_AGENTS:,} agents, not {len(env.possible_agents):,}.")


def declared_length(env: Any) -> int | None:
    inner = getattr(env, "unwrapped", env)
    limits = (getattr(inner, name, None) for name in ("max_cycles", "max_episode_steps"))
    return next((int(each) for each in limits if isinstance(each, int | np.integer) and each > 0), None)


def combined(values: Mapping[Any, Any], agents: Sequence[Any], how: str) -> Any:
    """The team's reward or cost, from the `values` of the agents that took the step."""
    if how == "each":
        zero = np.zeros(np.size(next(iter(values.values()))))
        return np.concatenate([np.ravel(values.get(name, zero)) for name in agents])
    total = sum([each if isinstance(each, float) else np.asarray(each, float) for each in values.values()])
    return total / len(values) if how == "mean" else total


class TeamEnv(gymnasium.Env[Any, Any]):
    """The episode lasts while any agent is left. One that is not there keeps its last observation, and does not act."""

    def __init__(self, env: Any, team: Team, cost_fn: CostFunction | None, owned: bool) -> None:
        check_parallel(env)
        self.team_env, self.team, self.cost_fn, self.owned = env, team, cost_fn, owned
        self.names, self.metadata = list(env.possible_agents), getattr(env, "metadata", {})
        own = {name: env.observation_space(name) for name in self.names}
        self.action_space: Any = gymnasium.spaces.Dict([(name, env.action_space(name)) for name in self.names])
        self._codecs = {name: ActionCodec(space) for name, space in self.action_space.items()}
        self._blanks, state = {name: blank(space) for name, space in own.items()}, _state_space(env)
        self.observation_space, self._has_state = joint_space(own, state), state is not None
        self._masked: list[Any] = []
        self.time_limit = np.inf

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.team_env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise EnvError("reset must return (observations, infos), each a dict by agent, as in PettingZoo.")
        observations, infos = result
        self._latest, self._acting, self._elapsed = dict(self._blanks), list(self.team_env.agents), 0
        return self._observe(observations, infos)

    def step(self, action: Any) -> Any:
        acting, before = self._acting, self._latest
        taken = {name: action[name] for name in acting}
        result = self.team_env.step(taken if self.cost_fn is None else copy.deepcopy(taken))
        if not isinstance(result, (tuple, list)) or len(result) not in (5, 6):
            raise faults.wrong_step(result)
        observations, rewards, *own_costs, terminations, truncations, infos = result
        self._elapsed += 1
        costs = {}
        for name in rewards:
            info = (infos.get(name) or {}) | ({"cost": own_costs[0].get(name)} if own_costs else {})
            if self.cost_fn is not None and name in taken:
                failed = bool(terminations.get(name))
                ending = failed, not failed and bool(truncations.get(name) or self._elapsed >= self.time_limit)
                info["cost"] = self.cost_fn(
                    before[name], taken[name], observations.get(name), info, rewards[name], *ending
                )
            if info.get("cost") is not None:
                costs[name] = info["cost"]
        if not costs:
            raise EnvError('No agent has a cost. Put each one\'s in infos[agent]["cost"], or give cost_fn.')
        self._acting = [name for name in self.team_env.agents if not (terminations.get(name) or truncations.get(name))]
        truncated = not self._acting and any(truncations.get(name) and not terminations.get(name) for name in acting)
        # The value at a time limit is that of going on, so those that it alone stopped still count as there.
        going_on = [name for name in acting if not terminations.get(name)] if truncated else self._acting
        observation, info = self._observe(observations, infos, going_on)
        info["cost"] = combined(costs, self.names, self.team.cost)
        return (
            observation,
            combined(rewards, self.names, self.team.reward),
            not (self._acting or truncated),
            truncated,
            info,
        )

    def _observe(
        self, observations: Any, infos: Any, active: Sequence[Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        there = set(self._acting if active is None else active)
        self._latest = self._latest | (observations if self.cost_fn is None else copy.deepcopy(observations))
        flags = np.array([name in there for name in self.names], np.int8)
        state = self.team_env.state() if self._has_state else self._latest
        info: dict[str, Any] = {
            key: value for own in infos.values() if isinstance(own, dict) for key, value in own.items()
        }
        info.pop("action_mask", None)
        info |= self._masks(infos, there)
        return {"policy": {OBSERVATIONS: self._latest, ACTIVE: flags}, "critic": {"state": state, ACTIVE: flags}}, info

    def _masks(self, infos: Any, there: set[Any]) -> dict[str, Any]:
        flags = []
        for name, codec in self._codecs.items():
            if codec.choices:
                given = own_mask(self._latest[name], infos.get(name))
                self._masked += [name] * (given is not None and name not in self._masked)
                needed = given is not None and name in there and name in self._acting
                flags.append(codec.flatten_mask(given) if needed else codec.last_mask(given))
        return {"action_masks": np.concatenate(flags), MASKED: list(self._masked)} if self._masked else {}

    def render(self) -> Any:
        return self.team_env.render()

    def close(self) -> None:
        if self.owned and hasattr(self.team_env, "close"):
            self.team_env.close()


def _state_space(env: Any) -> gymnasium.Space[Any] | None:
    """None if there is no `state()`. Many environments have one, but declare no space for it."""
    with suppress(NotImplementedError, AttributeError):
        env.reset(seed=0)
        state = env.state()
        if isinstance(declared := getattr(env, "state_space", None), gymnasium.Space):
            return declared
        return None if state is None else gymnasium.spaces.Box(-np.inf, np.inf, np.shape(state), np.float32)
    return None
