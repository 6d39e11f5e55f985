"""The off-policy family's base: collect a short rollout, tell the constraint, learn from replay."""

import math
import time
import warnings
from typing import Any

import torch
from torch import Tensor

from lit_saferl import processes
from lit_saferl.algorithms.online import Online
from lit_saferl.batches import Block, Rollout, Transitions, map_tensors
from lit_saferl.catalog import names_where
from lit_saferl.constraints.base import Multiplier
from lit_saferl.data.blocks import BlockDataset, Schedule
from lit_saferl.data.episodes import Episodes
from lit_saferl.data.replay import Replay, ReplayBuffer, allocate
from lit_saferl.data.rollouts import Rollouts
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.functional.bellman import episode_cost, lowest_twin
from lit_saferl.nets.action_values import ActionValues
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import Units, reciprocal_or_zero
from lit_saferl.nets.squashed import SquashedActor, UniformActor
from lit_saferl.nets.trunk import Blueprint
from lit_saferl.policy import Policy
from lit_saferl.updates.replayed import Learning, Pressure, ReplayLearner, ReplayRule


class OffPolicy(Online):
    """An update rule, and optionally a multiplier, over a replay buffer."""

    default_envs = 4

    def __init__(
        self,
        env: Any,
        update: ReplayRule,
        constraint: Multiplier | None = None,
        *,
        actor: Network = Network(hidden=(128, 128)),
        critic: Network = Network(hidden=(128, 128), activation="silu"),
        rollout: Rollouts = Rollouts(size=256),
        replay: Replay = Replay(),
        learning: Learning = Learning(),
        **shared: Any,
    ) -> None:
        """Choose the parts.

        Args:
            actor: The policy's network.
            critic: The network of every critic, of reward or of cost. A smooth one gives the actor truer slopes.
        """
        super().__init__(env, constraint, rollout=rollout, **shared)
        self.networks, self.replay, self.learning = {"actor": actor, "critic": critic}, replay, learning
        vars(self)["_rule"] = update  # The learner will own it.
        self._rule: ReplayRule
        self.schedule = Schedule.starting(replay, self.total_steps, warm=self.warm_start is not None)
        self.buffer: ReplayBuffer | None = None
        self._saved_replay: dict[str, Any] | None = None
        self._measured: dict[str, Tensor] = {}
        """The last measurement's error and gain."""
        self._unmeasured = 0
        """Each environment's decisions since."""

    @property
    def actor(self) -> SquashedActor:
        assert isinstance(self.policy.actor, SquashedActor)
        return self.policy.actor

    def build(self, adapter: Adapter) -> Policy:
        observations, actions, rule = adapter.observation_codec, adapter.action_codec, self._rule
        if not actions.bounded_box:
            raise SettingError(
                f"{type(self).__name__} needs a Box of actions with finite bounds, not {actions.space}. "
                f"These take it: {names_where(family='on-policy')}."
            )
        costs = adapter.num_costs if self.constraint else 0
        if self.constraint:
            self.constraint.setup(costs)
        self.episodes = Episodes(adapter.num_rewards, adapter.num_costs, self.episode_window, every_stage=True)
        self.units = Units(1 + costs, self.learning.standardize)
        blueprints = {role: Blueprint(network, encoder=self.encoder) for role, network in self.networks.items()}
        actor = SquashedActor(observations.actor_view, actions, blueprints["actor"], rule.noise)
        critics = ActionValues(observations.critic_view, actions.size, blueprints["critic"], rule.twins, costs)
        self.learner = ReplayLearner(rule, actor, critics, self.learning)
        normalize, repeat = self.normalize_observations, adapter.action_repeat
        return Policy(observations, actions, actor, normalize=normalize, action_repeat=repeat)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.learner.optimizer(**self.networks)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        adapter = self._adapter
        assert adapter is not None
        if self.steps == 0:
            self.learner.copy_actor()
        saved = self._saved_replay or (self.buffer and self.buffer.state_dict())
        # An episode's end can cut an action repeat short, so only the raw steps bound the decisions.
        most = math.ceil(max(self.total_steps, self.steps) / processes.count()) + adapter.num_envs
        device = self.device if self.replay.device == "learner" else torch.device("cpu")
        self.buffer = allocate(self.replay, most, self.rollout.size, adapter, device)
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
        adapter = self._adapter
        assert adapter is not None
        assert self.buffer is not None
        gammas = [self.learning.gamma] * adapter.num_rewards + [self.learning.cost_gamma] * adapter.num_costs
        return BlockDataset(self._open_rollouts(), self.buffer, self.replay, torch.tensor(gammas), self.schedule)

    def _plan(self) -> tuple[Policy, int]:
        faded = min(max(4 * self.progress - 2, 0), 1)
        self.actor.noise_share = 1 + faded * (self.learning.final_noise_share - 1)
        policy, uniform_until = self._acting_policy(), self.schedule.uniform_until
        if self.steps < uniform_until:
            return policy.acting_by(UniformActor(policy.action_codec.size)), self._decisions(uniform_until)
        return policy, self._decisions(self.total_steps)

    def training_step(self, block: Block, batch_idx: int) -> None:
        start, rollout, learner = time.perf_counter(), block.rollout, self.learner
        step_scale = 1 - self.progress if self.learning.decay else 1.0
        learner.descent.scale_rates(step_scale)
        self._record_values(rollout)
        self.policy.normalizer.update(rollout.observation.flatten(0, 1))
        learner.rescale(self.units.update(self._streams(torch.cat([rollout.reward, rollout.cost], -1)).flatten(0, 1)))
        learner.rule.prepare(self.units.scale[0])
        if self.steps >= self.schedule.learn_from:
            self._measure(len(rollout.length))
        if updates := len(block.samples.action):
            samples, done = self._ready(block.samples), self.schedule.updates - updates
            train_actor = self.steps >= self.schedule.actor_from
            self.record(learner.learn(samples, block.noise.to(samples.action), self._pressure(), done, train_actor))
        self.advance_global_step()
        self.steps = int(self.episodes.total[-1])
        self.record(learner.rule.metrics(self.units.scale[0]) | (self.constraint.metrics() if self.constraint else {}))
        self.record({"Train/LR": step_scale * self.networks["actor"].lr, "Train/Updates": self.schedule.updates})
        self._record_episodes()
        self._record_times(time.perf_counter() - start)

    def _streams(self, terms: Tensor) -> Tensor:
        """(..., rewards + costs) as the critics' streams: the weighted reward, then each cost that has a critic."""
        weights = terms.new_tensor(self.reward_weights)
        reward = (terms[..., : len(weights)] * weights).sum(-1, keepdim=True)
        return torch.cat([reward, terms[..., len(weights) :]], -1) if self.constraint else reward

    def _ready(self, samples: Transitions) -> Transitions:
        """Raw samples as the networks take them, under the present normaliser, units and reward weights."""
        like, features = self.policy.normalizer.shift, self.policy.features
        first = len(self.reward_weights) - 1
        return Transitions(
            features(samples.observation, None),
            samples.action.to(like),
            self._streams(samples.terms.to(like)) * reciprocal_or_zero(self.units.scale).to(like),
            samples.discount[..., first : first + len(self.units.scale)].to(like),
            features(samples.next_observation, None),
        )

    def _measure(self, decisions: int) -> None:
        """Tell the constraint the cost, once every step of its estimate is newer than the last time."""
        self._unmeasured += decisions
        signal = self.episodes.signal(self._limit, self.target) if self.constraint else None
        if not (self.constraint and signal):
            return
        self.record({"Metrics/CostEstimate": signal.estimate, "Metrics/CostTarget": signal.target})
        if self._unmeasured >= len(self.episodes.history):
            self.constraint.update(signal)
            self.learner.mark_measured()
            per_unit = reciprocal_or_zero(signal.unit)
            per_episode = self.episodes.recent.compute()[-1] / self.policy.action_repeat
            self._measured, self._unmeasured = {"error": signal.excess * per_unit, "gain": per_episode * per_unit}, 0

    def _pressure(self) -> Pressure:
        constraint, like = self.constraint, self.policy.normalizer.shift
        multipliers = constraint.multipliers if constraint else torch.zeros(0)
        error, gain = (self._measured.get(name, torch.zeros_like(multipliers)) for name in ("error", "gain"))
        guard = constraint.termination_guard() if constraint else None
        return map_tensors(lambda each: each.to(like), Pressure(multipliers, error, gain * self.units.scale[1:], guard))

    @torch.no_grad()
    def _record_values(self, rollout: Rollout) -> None:
        """What the critics expected of the newest steps, before they learn from them."""
        critics, steps = self.learner.critics, map_tensors(lambda values: values.flatten(0, 1), rollout)
        values = lowest_twin(critics(steps.inputs.features, steps.action.to(steps.inputs.features)), critics.twins)
        means = torch.cat([values, steps.terminated[None], steps.length[None]]).mean(1)
        *_, rate, repeat = means = processes.average(means).cpu()
        values = means[:-2] * self.units.scale
        self.record({"Value/reward_critic": values[0], "Value/cost_critic": values[1:]})
        if self.episodes.any_ended:
            length = self.episodes.recent.compute()[-1]
            predicted = episode_cost(values[1:], self.learning.cost_gamma, float(rate), float(repeat), length)
            self.record({"Metrics/PredictedEpCost": predicted})

    def on_train_end(self) -> None:
        super().on_train_end()
        self.actor.noise_share = 1.0
        self.learner.descent.release()

    def _process_state(self) -> dict[str, Any]:
        replay = None if self.saving_compactly else self._saved_replay or (self.buffer and self.buffer.state_dict())
        measured = {"measured": self._measured, "unmeasured": self._unmeasured}
        return {"replay": replay, "schedule": dict(vars(self.schedule)), **measured}

    def _load_process_state(self, state: dict[str, Any]) -> None:
        self.buffer, self._saved_replay, self.schedule = None, state["replay"], Schedule(**state["schedule"])
        self._measured, self._unmeasured = state["measured"], state["unmeasured"]
