"""The adapter over a `Simulator`, whose copies can be stepped and reset one by one."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy import count_nonzero, float32, isfinite
from torch import Tensor, from_numpy

from lit_saferl.batches import Step
from lit_saferl.envs import faults
from lit_saferl.envs.adapter import Adapter
from lit_saferl.envs.simulator import Outcome, Simulator, Start
from lit_saferl.errors import CheckpointError


class SimulatorAdapter(Adapter):
    """Keeps its books in NumPy, whose calls on small arrays cost a fraction of torch's."""

    def __init__(self, simulator: Simulator, max_episode_steps: int | None, action_repeat: int) -> None:
        super().__init__(
            simulator.num_envs,
            simulator.observation_space,
            simulator.action_space,
            max_episode_steps or simulator.max_episode_steps,
            action_repeat,
        )
        self.simulator = simulator
        self._all = np.arange(self.num_envs)
        self._ones = np.ones(self.num_envs, np.int64)
        self._action_dtype = self.action_codec.dtype
        self._action_shape = (self.num_envs, *self.action_codec.shape)
        self._infos: Sequence[Mapping[str, Any]] | None = None
        self._probe()

    def _probe(self) -> None:
        self.reset(0)
        self.masked = self.mask is not None
        self._refuse_masks_with_repeat()
        actions, began = self.harmless_action().numpy(), time.perf_counter()
        outcome = self.simulator.step(self._all, actions)
        self.probe_seconds = (time.perf_counter() - began) / self.num_envs
        self.num_rewards, self.num_costs = outcome.reward.shape[1], outcome.cost.shape[1]
        self.cost_source = self.simulator.cost_source
        self._elapsed += 1
        self._infos = self._checked(outcome, self._all).infos

    def reset(self, seed: int | Sequence[int], stagger: bool = False) -> None:
        start = self._start(self._all, self._seeds(seed))
        self._elapsed = np.zeros(self.num_envs, np.int64)
        self._limits = np.array(self._first_limits(stagger))
        self.observation = from_numpy(start.observation)
        self.mask = None if start.mask is None else from_numpy(start.mask)
        self.ended = False
        self._infos = None

    def step(self, action: Tensor) -> Step:
        if action.requires_grad or not action.is_cpu:
            action = action.detach().cpu()
        # A copy, because an environment may clip its action in place, or keep it.
        actions = action.numpy().astype(self._action_dtype)
        if actions.shape != self._action_shape:
            actions = actions.reshape(self._action_shape)
        outcome = self.simulator.step(self._all, actions if self.action_repeat == 1 else actions.copy())
        self._elapsed += self._ones
        outcome = self._checked(outcome, self._all)
        length = self._ones.copy()
        if self.action_repeat > 1:
            outcome = self._repeat(outcome, actions, length)
        final, reward, cost, terminated, truncated, mask, self._infos = outcome

        done, final_mask = terminated | truncated, None if mask is None else from_numpy(mask)
        due = self._elapsed >= self._limits
        final_observation = self.observation = from_numpy(final)
        self.ended = bool(count_nonzero(done) or count_nonzero(due))
        if self.ended:
            if self.max_episode_steps is None and count_nonzero(due & ~done):
                raise self._endless_episode()
            done |= due
            truncated = done & ~terminated
            mask = self._restart(np.flatnonzero(done), final, mask)
        self.mask = None if mask is None else from_numpy(mask)
        return Step(
            self.observation,
            final_observation,
            from_numpy(reward),
            from_numpy(cost),
            from_numpy(terminated),
            from_numpy(truncated),
            from_numpy(length),
            self.mask,
            final_mask,
        )

    def _repeat(self, first: Outcome, actions: np.ndarray, length: np.ndarray) -> Outcome:
        """Hold `actions` in the copies whose episodes go on, adding to `first` and `length` in place."""
        infos = None if first.infos is None else list(first.infos)
        for _ in range(self.action_repeat - 1):
            copies = np.flatnonzero(~(first.terminated | first.truncated | (self._elapsed >= self._limits)))
            if not len(copies):
                break
            rows = slice(None) if len(copies) == self.num_envs else copies
            outcome = self.simulator.step(copies, actions[copies])
            self._elapsed[rows] += 1
            length[rows] += 1
            outcome = self._checked(outcome, copies)
            first.observation[rows] = outcome.observation
            first.reward[rows] += outcome.reward
            first.cost[rows] += outcome.cost
            first.terminated[rows] = outcome.terminated
            first.truncated[rows] = outcome.truncated
            if infos is not None and outcome.infos is not None:
                for copy, info in zip(copies.tolist(), outcome.infos, strict=True):
                    infos[copy] = info
        return first._replace(infos=infos)

    def _restart(self, copies: np.ndarray, final: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
        """Returns the mask with those of the new episodes."""
        start = self._start(copies, None)
        observation = final.copy()
        observation[copies] = start.observation
        self.observation = from_numpy(observation)
        if mask is not None:
            mask = mask.copy()
            mask[copies] = start.mask
        self._elapsed[copies] = 0
        self._ever_ended = True
        self._limits[copies if self.max_episode_steps else self._all] = self._limit()
        return mask

    def _start(self, copies: np.ndarray, seeds: Sequence[int] | None) -> Start:
        observation, mask = self.simulator.reset(copies, seeds)
        observation = observation.astype(float32, copy=False)
        if not isfinite(observation).all():
            parts = self.observation_codec.parts
            raise faults.non_finite("observation", observation, copies.tolist(), [0] * len(copies), parts)
        return Start(observation, mask)

    def _checked(self, outcome: Outcome, copies: np.ndarray) -> Outcome:
        observation = outcome.observation.astype(float32, copy=False)
        # Copies, because a task may return one array as both, and the action repeat adds in place.
        reward, cost = outcome.reward.astype(float32), outcome.cost.astype(float32)
        for field, values in ("observation", observation), ("reward", reward), ("cost", cost):
            if count_nonzero(isfinite(values)) != values.size:
                parts = self.observation_codec.parts if values is observation else ()
                raise faults.non_finite(field, values, copies.tolist(), self._elapsed[copies].tolist(), parts)
        terminated, truncated = outcome.terminated.astype(bool), outcome.truncated.astype(bool)
        return Outcome(observation, reward, cost, terminated, truncated, outcome.mask, outcome.infos)

    @property
    def infos(self) -> Sequence[Mapping[str, Any]] | None:
        return self._infos

    @property
    def threads(self) -> int:
        return self.simulator.threads

    @threads.setter
    def threads(self, count: int) -> None:
        self.simulator.threads = count

    def state_dict(self) -> dict[str, Any] | None:
        if (simulator := self.simulator.state_dict()) is None:
            return None
        return {
            "simulator": _to_tensors(simulator),
            "elapsed": torch.tensor(self._elapsed),
            "limits": torch.tensor(self._limits),
            "ever_ended": self._ever_ended,
            "staggered": self.staggered.clone(),
            "observation": self.observation.clone(),
            "mask": None if self.mask is None else self.mask.clone(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["observation"].shape != self.observation.shape:
            raise CheckpointError(
                f"The saved environments have observations of shape {tuple(state['observation'].shape)}, and "
                f"these {tuple(self.observation.shape)}. Resume with the same env and num_envs."
            )
        if "workers" in state["simulator"] and "workers" not in (self.simulator.state_dict() or {}):
            workers = len(state["simulator"]["workers"])
            raise CheckpointError(f"The environments were saved with workers={workers}. Resume with the same.")
        state = _to_arrays(state)
        self.simulator.load_state_dict(state["simulator"])
        self._elapsed, self._limits, self._ever_ended = state["elapsed"], state["limits"], state["ever_ended"]
        self.staggered, self.observation = from_numpy(state["staggered"]), from_numpy(state["observation"])
        self.mask = None if state["mask"] is None else from_numpy(state["mask"])
        self.ended, self._infos = False, None


def _to_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_tensors(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_to_tensors, value))
    if isinstance(value, np.ndarray):
        return from_numpy(value.copy())
    return value.item() if isinstance(value, np.generic) else value


def _to_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_arrays(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_to_arrays, value))
    return value.numpy(force=True).copy() if isinstance(value, Tensor) else value
