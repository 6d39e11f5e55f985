"""The off-policy family's base: collect a short rollout, tell the constraint, learn from replay."""

import time
from typing import Any

import torch
from torch import Tensor

from lit_saferl import distributed
from lit_saferl.algorithms.replaying import Replaying
from lit_saferl.batches import Block, Rollout, map_tensors
from lit_saferl.constraints.base import Multiplier
from lit_saferl.constraints.target import CostSignal
from lit_saferl.envs.adapter import Adapter
from lit_saferl.experience.rollouts import Plan
from lit_saferl.functional.bellman import episode_cost, lowest_twin
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.policy import Policy
from lit_saferl.updates.off_policy.learner import ACTOR, CRITIC, Learning, Pressure, ReplayRule
from lit_saferl.updates.off_policy.normalizing import NormalizingLearner


class OffPolicy(Replaying):
    """An update rule, and optionally a multiplier, over a replay buffer."""

    default_envs = 4
    learning: Learning

    def __init__(
        self,
        env: Any,
        update: ReplayRule,
        constraint: Multiplier | None = None,
        *,
        actor: Network = ACTOR,
        critic: Network = CRITIC,
        learning: Learning = Learning(),
        **shared: Any,
    ) -> None:
        """Choose the parts.

        Args:
            actor: The policy's network.
            critic: The network of every critic, of reward or of cost.
        """
        super().__init__(env, constraint, **shared)
        self.networks, self.learning = {"actor": actor, "critic": critic}, learning
        vars(self)["_rule"] = update  # The learner will own it.
        self._rule: ReplayRule
        self._measured: dict[str, Tensor] = {}
        """The last measurement's error and gain."""

    @property
    def actor(self) -> SquashedActor:
        assert isinstance(self.policy.actor, SquashedActor)
        return self.policy.actor

    def build(self, adapter: Adapter) -> Policy:
        self._prepare_for(adapter)
        observations, actions, rule = adapter.observation_codec, adapter.action_codec, self._rule
        costs = adapter.num_costs if self.constraint else 0
        blueprints = {role: NetworkSpec(network, encoder=self.encoder) for role, network in self.networks.items()}
        actor = SquashedActor(observations.actor_view, actions, blueprints["actor"], rule.noise)
        critics = QCritics(observations.critic_view, actions.size, blueprints["critic"], rule.twins, costs)
        self.learner = NormalizingLearner(rule, actor, critics, self.learning)
        normalize, repeat = self.normalize_observations, adapter.action_repeat
        return Policy(observations, actions, actor, normalize=normalize, action_repeat=repeat)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.learner.optimizer(**self.networks)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.steps == 0:
            self.learner.copy_actor()

    def _plan(self) -> Plan:
        # Where the first policy broke the limit, noise may be the cause, so it falls as the limit does.
        faded = min(max(4 * self.progress - 2, 2 * self._grace.lowered), 1)
        self.actor.noise_share = 1 + faded * (self.learning.final_noise_share - 1)
        return super()._plan()

    def training_step(self, block: Block, batch_idx: int) -> None:
        start, rollout, learner = time.perf_counter(), block.rollout, self.learner
        step_scale = 1 - self.progress if self.learning.decay else 1.0
        learner.descent.scale_rates(step_scale)
        self._record_values(rollout)
        learner.observe(rollout, self.policy.normalizer, self.reward_weights)
        if signal := self._measure(len(rollout.length)):
            self._mark_measured(signal)
        if updates := len(block.samples.action):
            samples = learner.ready(block.samples, self.policy.normalizer, self.reward_weights)
            done, train_actor = self.schedule.updates - updates, self.steps >= self.schedule.actor_from
            self.record(learner.learn(samples, block.noise.to(samples.action), self._pressure(), done, train_actor))
        self.advance_global_step()
        self.steps = int(self.episodes.total[-1])
        self.record(learner.rule.metrics(learner.units.scale[0]))
        self.record(self.constraint.metrics() if self.constraint else {})
        self.record({"Train/LR": step_scale * learner.descent.rates["actor"], "Train/Updates": self.schedule.updates})
        self._record_episodes()
        self._record_times(time.perf_counter() - start)

    def _mark_measured(self, signal: CostSignal) -> None:
        self.learner.mark_measured()
        per_unit = reciprocal_or_zero(signal.unit)
        per_episode = self.episodes.recent.compute()[-1] / self.policy.action_repeat
        self._measured = {"error": signal.excess * per_unit, "gain": per_episode * per_unit}

    def _pressure(self) -> Pressure:
        constraint, like = self.constraint, self.policy.normalizer.shift
        multipliers = constraint.multipliers if constraint else torch.zeros(0)
        error, gain = (self._measured.get(name, torch.zeros_like(multipliers)) for name in ("error", "gain"))
        guard = constraint.termination_guard() if constraint else None
        pressure = Pressure(multipliers, error, gain * self.learner.units.scale[1:], guard)
        return map_tensors(lambda each: each.to(like), pressure)

    @torch.no_grad()
    def _record_values(self, rollout: Rollout) -> None:
        """What the critics expected of the newest steps, before they learn from them."""
        critics, steps = self.learner.critics, map_tensors(lambda values: values.flatten(0, 1), rollout)
        values = lowest_twin(critics(steps.inputs.features, steps.action.to(steps.inputs.features)), critics.twins)
        means = torch.cat([values, steps.terminated[None], steps.length[None]]).mean(1)
        *_, rate, repeat = means = distributed.average(means).cpu()
        values = means[:-2] * self.learner.units.scale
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
        return {**super()._process_state(), "measured": self._measured}

    def _load_process_state(self, state: dict[str, Any]) -> None:
        super()._load_process_state(state)
        self._measured = state["measured"]
