"""The replay of an algorithm that keeps its past steps: its warm-up, its saved state, and when cost is measured."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from lit_saferl.algorithms import defaults
from lit_saferl.constraints.risk import TailRisk
from lit_saferl.envs.adapter import Adapter
from lit_saferl.experience.replay import (
    USUAL_BATCH,
    USUAL_RATIO,
    Replay,
    ReplayBuffer,
    Sampling,
    allocate,
    joined_states,
    row_bytes,
)
from lit_saferl.experience.replay_batches import BlockDataset, Schedule
from lit_saferl.experience.rollouts import RolloutDataset
from lit_saferl.utils import distributed

MEASUREMENTS = 400
"""About how often a long run measures its cost, and moves its multiplier."""


class ReplayTraining:
    """With it, an epoch is a short rollout and a block of samples from the replay."""

    def __init__(self, settings: Replay, total_steps: int, warm: bool) -> None:
        self.settings, self._warm = settings, warm
        self.schedule = self._first_schedule(total_steps, 1)
        steps = settings.estimate_steps
        self.estimate_steps = math.ceil(total_steps / MEASUREMENTS) if steps is None else steps
        self.sampling = Sampling(
            settings.batch_size or USUAL_BATCH,
            settings.update_ratio or USUAL_RATIO,
            settings.n_step or 1,
            settings.recency or 0.0,
        )
        """How to draw the next block's samples."""
        self.buffer: ReplayBuffer | None = None
        self.discounts: tuple[float, float] | None = None
        """Of reward and of cost. Without them, no samples are drawn."""
        self.risk: TailRisk | None = None
        self.with_budget = False
        """Whether its rows also hold the state of the policy's budget."""
        self._saved: dict[str, Any] | None = None
        self._unmeasured = 0
        """Each environment's decisions since the constraint was last updated."""

    def _first_schedule(self, total_steps: int, envs: int) -> Schedule:
        return Schedule.starting(defaults.warmup_steps(self.settings, total_steps, envs), total_steps, self._warm)

    def capacity(self, adapter: Adapter, steps: int) -> int:
        size = defaults.replay_size(self.settings, adapter.num_envs)
        # An episode's end can cut an action repeat short, so only the raw `steps` bound the decisions.
        return min(size, math.ceil(steps / distributed.count()) + adapter.num_envs)

    def size_in_bytes(self, adapter: Adapter, steps: int) -> int:
        return self.capacity(adapter, steps) * row_bytes(adapter, self.with_budget)

    def open(self, adapter: Adapter, steps: int, total_steps: int, rollout_size: int, device: torch.device) -> None:
        """Allocate the buffer, and fill it with what was saved, for a run that has come to `steps`."""
        saved, self._saved = self._rows(), None
        self.buffer = allocate(
            self.sampling,
            self.capacity(adapter, max(steps, total_steps)),
            rollout_size,
            adapter,
            device,
            self.with_budget,
        )
        if steps == 0:
            self.schedule = self._first_schedule(total_steps, adapter.num_envs)
        if saved:
            self.buffer.load_state_dict(saved)
        elif 0 < steps < total_steps:
            warnings.warn(
                "This checkpoint has no replay, so the policy fills a new one before it learns on. "
                "To resume exactly, use the run's last.ckpt.",
                stacklevel=1,
            )
            self.schedule.refill(steps)

    def warm_up_again(self, steps: int) -> None:
        """Empty the replay, and fill it by random actions from `steps` on."""
        assert self.buffer is not None
        self.buffer.clear()
        self.schedule.refill(steps)
        self.schedule.uniform_until = self.schedule.learn_from

    def blocks(self, rollouts: RolloutDataset) -> BlockDataset:
        assert self.buffer is not None
        adapter = rollouts.adapter

        def gamma() -> Tensor | None:
            if self.discounts is None:
                return None
            return torch.tensor([self.discounts[0]] * adapter.num_rewards + [self.discounts[1]] * adapter.num_costs)

        return BlockDataset(rollouts, self.buffer, lambda: self.sampling, gamma, self.schedule, self.risk)

    def constraint_updates(self, decisions: int, window: int | None) -> int:
        """How many are due after a rollout of so many `decisions`. By default one, once the cost estimate is all new.

        The estimate covers `window` decisions. It is None until an episode has ended.
        """
        self._unmeasured += decisions
        if window is None:
            return 0
        if every := self.settings.constraint_every:
            # Nothing is owed for the rollouts before an episode had ended.
            updates, self._unmeasured = divmod((self._unmeasured - decisions) % every + decisions, every)
        elif updates := int(self._unmeasured >= window):
            self._unmeasured = 0
        return updates

    def _rows(self) -> Any:
        return self._saved or (self.buffer and self.buffer.state_dict())

    def state_dict(self, compact: bool) -> dict[str, Any]:
        rows = None if compact else self._rows()
        return {"replay": rows, "schedule": dict(vars(self.schedule)), "unmeasured": self._unmeasured}

    def load_states(self, states: list[dict[str, Any]]) -> None:
        """Take over from these processes, whose buffers are joined."""
        first = states[0]
        self._saved = first["replay"] and joined_states([each["replay"] for each in states])
        self.buffer, self.schedule, self._unmeasured = None, Schedule(**first["schedule"]), first["unmeasured"]
