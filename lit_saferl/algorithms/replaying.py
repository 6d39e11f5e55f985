"""What the families that keep their past steps share: the replay, its warm-up, and measuring a changing policy."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from lit_saferl import distributed
from lit_saferl.algorithms.online import Online
from lit_saferl.config.catalog import names_where
from lit_saferl.constraints.base import Constraint
from lit_saferl.constraints.target import CostSignal
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.experience.episodes import Episodes
from lit_saferl.experience.replay import Replay, ReplayBuffer, allocate, joined_states, row_bytes
from lit_saferl.experience.replay_batches import BlockDataset, Schedule
from lit_saferl.experience.rollouts import Plan, Rollouts
from lit_saferl.nets.squashed import UniformActor
from lit_saferl.updates.off_policy.learner import Learning

ROLLOUT_SIZE = 256


class Replaying(Online):
    """An epoch is a short rollout, and a block of samples from the replay."""

    learning: Learning | None = None
    """Without it, no samples are drawn."""

    def __init__(
        self,
        env: Any,
        constraint: Constraint | None = None,
        *,
        rollout: Rollouts = Rollouts(size=ROLLOUT_SIZE),
        replay: Replay = Replay(),
        **shared: Any,
    ) -> None:
        super().__init__(env, constraint, rollout=rollout, **shared)
        if replay.batch_size > replay.size:
            raise SettingError(
                f"replay.batch_size ({replay.batch_size:,}) is larger than replay.size ({replay.size:,}). "
                "Lower the one or raise the other."
            )
        self.replay = replay
        self.schedule = Schedule.starting(replay, self.total_steps, warm=self.warm_start is not None)
        self.buffer: ReplayBuffer | None = None
        self._saved_replay: dict[str, Any] | None = None
        self._unmeasured = 0
        """Each environment's decisions since the constraint was last told the cost."""

    def _default_rollout_size(self) -> int:
        return ROLLOUT_SIZE

    def _prepare_for(self, adapter: Adapter) -> None:
        if not adapter.action_codec.bounded_box:
            raise SettingError(
                f"{type(self).__name__} needs a Box of actions with finite bounds, not {adapter.action_codec.space}. "
                f"These take it: {names_where(family='on-policy')}."
            )
        if self.constraint:
            self.constraint.setup(adapter.num_costs)
        self.episodes = Episodes(adapter.num_rewards, adapter.num_costs, self.episode_window, every_stage=True)

    def _capacity(self, adapter: Adapter) -> int:
        # An episode's end can cut an action repeat short, so only the raw steps bound the decisions.
        most = math.ceil(max(self.total_steps, self.steps) / distributed.count()) + adapter.num_envs
        return min(self.replay.size, most)

    def replay_bytes(self) -> int:
        return 0 if self._adapter is None else self._capacity(self._adapter) * row_bytes(self._adapter)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        adapter = self._adapter
        assert adapter is not None
        saved = self._saved_replay or (self.buffer and self.buffer.state_dict())
        self.buffer = allocate(self.replay, self._capacity(adapter), self.rollout_size, adapter, self.replay_device)
        if saved:
            self.buffer.load_state_dict(saved)
        elif self.steps and self.steps < self.total_steps:
            warnings.warn(
                "This checkpoint has no replay, so the policy fills a new one before it learns on. "
                "To resume exactly, use the run's last.ckpt.",
                stacklevel=1,
            )
            self.schedule.refill(self.steps)
        self._saved_replay = None

    def train_dataloader(self) -> BlockDataset:
        adapter, learning = self._adapter, self.learning
        assert adapter is not None
        assert self.buffer is not None
        gamma: Tensor | None = None
        if learning is not None:
            gamma = torch.tensor([learning.gamma] * adapter.num_rewards + [learning.cost_gamma] * adapter.num_costs)
        return BlockDataset(self._open_rollouts(), self.buffer, self.replay, gamma, self.schedule)

    def _plan(self) -> Plan:
        policy, uniform_until = self._acting_policy(), self.schedule.uniform_until
        if self.steps < uniform_until:
            return Plan(policy.acting_by(UniformActor(policy.action_codec.size)), self._decisions(uniform_until))
        return Plan(policy, self._decisions(self.total_steps))

    def _measure(self, decisions: int) -> CostSignal | None:
        """Tell the constraint the cost, and return it: by default, once every step of its estimate is new."""
        if self.steps < self.schedule.learn_from:
            return None
        self._unmeasured += decisions
        signal = self._signal()
        if not (self.constraint and signal):
            return None
        self.record({"Metrics/CostEstimate": signal.estimate, "Metrics/CostTarget": signal.target})
        if every := self.replay.constraint_every:
            # Nothing is owed for the rollouts before an episode had ended.
            updates, self._unmeasured = divmod((self._unmeasured - decisions) % every + decisions, every)
        elif updates := int(self._unmeasured >= len(self.episodes.history)):
            self._unmeasured = 0
        for _ in range(updates):
            self.constraint.update(signal)
        return signal if updates else None

    def _process_state(self) -> dict[str, Any]:
        replay = None if self.saving_compactly else self._saved_replay or (self.buffer and self.buffer.state_dict())
        return {"replay": replay, "schedule": dict(vars(self.schedule)), "unmeasured": self._unmeasured}

    def _joined(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        return {**states[0], "replay": states[0]["replay"] and joined_states([each["replay"] for each in states])}

    def _load_process_state(self, state: dict[str, Any]) -> None:
        self.buffer, self._saved_replay, self.schedule = None, state["replay"], Schedule(**state["schedule"])
        self._unmeasured = state["unmeasured"]
