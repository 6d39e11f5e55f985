"""Batched simulators in the conventions of Isaac Lab, mjlab and RSL-RL, given the members of a vector environment."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import EnvError


def as_vector_env(env: Any) -> Any:
    """`env` itself, unless it follows one of those conventions."""
    if hasattr(env, "num_actions") and hasattr(env, "get_observations") and not hasattr(env, "single_action_space"):
        return _Converted(env, four_values=True)
    space = getattr(getattr(env, "unwrapped", env), "single_observation_space", None)
    if space is None or (hasattr(env, "single_observation_space") and isinstance(space, Space)):
        return env
    return _Converted(env, four_values=False)


class _Converted:
    """mjlab's spaces are its own classes, and RSL-RL has none. Gymnasium's wrappers hide those of Isaac Lab."""

    def __init__(self, env: Any, four_values: bool) -> None:
        self._env, self._four_values = env, four_values
        base = getattr(env, "unwrapped", env)
        self.num_envs, self.metadata = int(base.num_envs), getattr(base, "metadata", {})
        if (length := getattr(base, "max_episode_length", None)) is not None:
            self.max_episode_length = int(torch.as_tensor(length).max())
        if getattr(getattr(base, "cfg", None), "auto_reset", True) is False:
            raise EnvError("This simulator is set not to reset its finished copies. Set auto_reset=True in its cfg.")
        actions = getattr(base, "single_action_space", None)
        if not isinstance(actions, Space):
            shape = (env.num_actions,) if actions is None else actions.shape
            low, high = (np.full(shape, getattr(actions, end, far), np.float32) for end, far in _NO_BOUNDS.items())
            actions = spaces.Box(low, high)
        self.single_action_space = actions
        observations = getattr(base, "single_observation_space", None)
        if four_values or not isinstance(observations, Space):
            observations = _space_of(self.reset()[0])
        self.single_observation_space = observations

    def reset(self, **arguments: Any) -> tuple[Any, Any]:
        env = self._env
        if not self._four_values:
            observations, info = env.reset(**arguments)
            return _groups(observations), info
        if "options" in arguments:
            raise NotImplementedError("RSL-RL's environments reset all their copies together")
        if not hasattr(env, "reset"):
            raise EnvError("The simulator has no reset(), and a verdict needs whole episodes. Add one that resets all.")
        seed = arguments.get("seed")
        takes_seed = "seed" in inspect.signature(env.reset).parameters
        if seed is not None and not takes_seed and callable(getattr(env, "seed", None)):
            env.seed(seed)
        env.reset(**arguments if takes_seed else {})
        observations = env.get_observations()
        # Before RSL-RL 3 it returned the extras too.
        observations, extras = observations if isinstance(observations, tuple) else (observations, {})
        return _groups(observations, extras), extras

    def step(self, actions: Tensor) -> tuple[Any, ...]:
        observations, *middle, info = self._env.step(actions)
        if self._four_values:
            if len(middle) != 2:
                raise EnvError("An RSL-RL environment's step must return (observations, rewards, dones, extras).")
            reward, done = middle[0], middle[1].bool()
            truncated = done & info["time_outs"].bool() if "time_outs" in info else torch.zeros_like(done)
            middle = [reward, done & ~truncated, truncated]
        if info.get("final_obs") is not None:
            info = {**info, "final_obs": _groups(info["final_obs"])}
        return _groups(observations, info if self._four_values else {}), *middle, info

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


_NO_BOUNDS = {"low": -np.inf, "high": np.inf}


def _groups(observations: Any, extras: Mapping[str, Any] | None = None) -> Any:
    """Plain dicts for TensorDicts, with the groups that only the actor and only the critic see under our names."""
    if isinstance(observations, Tensor):
        privileged = (extras or {}).get("observations", {}).get("critic")
        return observations if privileged is None else {"policy": observations, "critic": privileged}
    if not hasattr(observations, "items"):
        return observations
    groups = {key: _groups(entry) for key, entry in observations.items()}
    return {"policy": groups["actor"], "critic": groups["critic"]} if groups.keys() == {"actor", "critic"} else groups


def _space_of(batch: Any) -> Space[Any]:
    if isinstance(batch, Mapping):
        return spaces.Dict({key: _space_of(entry) for key, entry in batch.items()})
    shape = tuple(batch.shape[1:])
    return spaces.Box(0, 255, shape, np.uint8) if batch.dtype == torch.uint8 else spaces.Box(-np.inf, np.inf, shape)
