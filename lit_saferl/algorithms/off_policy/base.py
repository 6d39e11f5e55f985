"""The off-policy family's base: collect a short rollout, tell the constraint, learn from replay."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from lit_saferl.algorithms import defaults
from lit_saferl.algorithms.online import Online
from lit_saferl.algorithms.replay_training import ReplayTraining
from lit_saferl.constraints.base import Constraint, Multiplier
from lit_saferl.constraints.grace import is_early
from lit_saferl.constraints.target import CostSignal, CostTarget
from lit_saferl.discovery import Discovery
from lit_saferl.discovery.narrowing import NoiseActor
from lit_saferl.envs.adapter import Adapter
from lit_saferl.experience.replay import Replay
from lit_saferl.experience.rollouts import Plan
from lit_saferl.functional.batches import Block, Offer, Rollout, map_tensors
from lit_saferl.functional.bellman import episode_cost, lowest_twin
from lit_saferl.functional.choices import one_hot
from lit_saferl.functional.multipliers import mean_exchange, with_exchange
from lit_saferl.imitation import Cloning
from lit_saferl.nets.discrete import DiscreteActor
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.policy import Policy
from lit_saferl.policy.team import policy_class
from lit_saferl.spaces import ActionCodec, View
from lit_saferl.updates.off_policy.discrete_sac import DiscreteSACRule
from lit_saferl.updates.off_policy.learner import ACTOR, CRITIC, CostFeedback, Learning
from lit_saferl.updates.off_policy.normalizing import NormalizingLearner
from lit_saferl.updates.off_policy.rule import OffPolicyRule
from lit_saferl.updates.off_policy.sac import SACRule
from lit_saferl.utils import distributed

CRITIC_AUTO = CRITIC.updated({"init": None, "lr": None})
IMITATED_STD = 0.1
"""Where an actor that learns its noise begins after imitation: about where SAC's usual target entropy holds it."""
IMITATED_RATE = 0.03
"""The actor's share of its rate at the least noise, where the critics know only actions near its own. It grows with
the square root of the noise."""
NARROWED_STDS = 3.0
"""A narrowed actor reaches so many standard deviations of the noise that narrowing ended with."""


class OffPolicy(Online):
    """An update rule, and optionally a constraint, over a replay buffer."""

    default_envs = 4
    _family_takes_risk = _takes_limit_range = _takes_scenarios = True
    _takes_teams = _takes_baseline = _takes_teacher = True
    replay_training: ReplayTraining

    def __init__(
        self,
        env: Any,
        update: OffPolicyRule,
        constraint: Constraint | None = None,
        *,
        actor: Network = ACTOR,
        critic: Network = CRITIC_AUTO,
        learning: Learning = Learning(gamma=None, cost_gamma=None, polyak=None),
        replay: Replay = Replay(),
        discovery: Discovery = Discovery(),
        target: CostTarget = CostTarget(grace=0.3),
        **shared: Any,
    ) -> None:
        """Choose the parts.

        Args:
            actor: The policy's network.
            critic: The network of every critic, of reward or of cost.
        """
        super().__init__(env, constraint, target=target, **shared)
        self.replay_training = self._add_replay(replay)
        self.networks, self.learning, self.discovery = {"actor": actor, "critic": critic}, learning, discovery
        vars(self)["_rule"] = update  # The learner will own it.
        self._rule: OffPolicyRule
        self._measured: dict[str, Tensor] = {}
        """The last measurement's error and gain, and the totals of the exchange rates at all measurements."""

    @property
    def actor(self) -> SquashedActor:
        return cast(SquashedActor, self.policy.actor)

    def make_actor(self, view: View, actions: ActionCodec, spec: NetworkSpec) -> SquashedActor:
        """Override it to train a subclass of `SquashedActor`."""
        return (
            DiscreteActor(view, actions, spec)
            if actions.choices
            else SquashedActor(view, actions, spec, self._rule.noise)
        )

    @property
    def _takes_discrete(self) -> bool:
        return type(self._rule) in (SACRule, DiscreteSACRule)

    def build(self, adapter: Adapter) -> Policy:
        self._setup_episodes(adapter)
        observations, actions = adapter.observation_codec, adapter.action_codec
        if actions.choices:
            vars(self)["_rule"] = DiscreteSACRule(cast(SACRule, self._rule).settings)
        rule, critic = self._rule, self.networks["critic"]
        decisions = self._total_decisions
        init = critic.init or defaults.critic_init(self.replay, decisions)
        rate = defaults.critic_rate(decisions, actions.continuous > 0) if critic.lr is None else critic.lr
        self.networks["critic"] = critic.updated({"init": init, "lr": rate})
        costs = adapter.num_costs if self.constraint else 0
        budget = self._own_budget()
        extra = budget.width if budget else 0
        architecture = self._settle_architecture()
        networks = self.networks | {"actor": architecture.actor(self.networks["actor"], ACTOR)}
        specs = {
            role: NetworkSpec(network, encoder=self.encoder, extra_features=extra, share_weights=self._share_weights)
            for role, network in networks.items()
        }
        actor = self.make_actor(observations.actor_view, actions, specs["actor"])
        actor.learns_masked = adapter.masked
        usual = type(self).make_actor is OffPolicy.make_actor and not actions.choices
        actor.narrowable = usual and self.source.team is None
        critics = QCritics(
            self._critic_view(adapter),
            actions.continuous,
            specs["critic"],
            rule.twins,
            costs,
            actions.choices,
            share_costs=architecture.one_cost_critic,
        )
        self.learner = NormalizingLearner(rule, actor, critics, self.learning, budget)
        normalize, repeat = self.normalize_observations, adapter.action_repeat
        return policy_class(observations)(
            observations,
            actions,
            actor,
            normalize=normalize,
            masked=adapter.masked,
            action_repeat=repeat,
            budget=budget,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = self.learner.make_optimizer(**self.networks)
        self.learner.capture(True)
        return optimizer

    def on_fit_start(self) -> None:
        self._plan_sampling()
        super().on_fit_start()
        if self.steps == 0:
            self.learner.copy_actor()

    def _cloning(self, seed: int) -> Cloning:
        def penalty(actor: Any, features: Tensor) -> Tensor:
            return (actor.log_std_at(features) - math.log(IMITATED_STD)).square().mean()

        return Cloning(self.policy, seed, penalty=penalty if self.actor.noise is None and self.actor.size else None)

    @property
    def _actor_weights(self) -> Tensor:
        return self.learner.optimizer.vectors["actor"]

    def _imitate(self, cloning: Cloning) -> None:
        super()._imitate(cloning)
        self.learner.copy_actor()

    @property
    def _can_narrow(self) -> bool:
        return self.actor.narrowable and self.replay_training.schedule.uniform_until > 0

    def _narrow(self, noise: NoiseActor) -> None:
        self.actor.narrow(noise.centre, NARROWED_STDS * noise.std)
        self.replay_training.warm_up_again(int(self.episodes.total[-1]))

    def _next_rollout(self) -> Plan:
        # Where the first policy broke the limit, noise may be the cause, so it falls as the limit does.
        faded = min(max(4 * self.progress - 2, 2 * self._grace.lowered), 1)
        self.actor.noise_share = 1 + faded * (self.learning.final_noise_share - 1)
        if self._baseline:
            self.actor.noise_share = min(self.actor.noise_share, self._baseline.noise_share)
        self._rule.anneal(self.actor.noise_share)
        if self._release is not None and self.actor.size and (usual := self._rule.noise) != 0:
            wanted = float(self._release.std(self.progress).mean()) / (usual or IMITATED_STD)
            self.actor.noise_share = min(self.actor.noise_share, wanted)
        self.actor.explores = True
        self._plan_sampling()
        plan, training = super()._next_rollout(), self.replay_training
        if self.steps <= training.schedule.learn_from:  # The run is still measuring how fast the task moves.
            return plan
        return plan._replace(hold=defaults.off_policy_hold(self.replay, training.sampling.n_step))

    def _plan_sampling(self) -> None:
        """Fit the settings that the user left open to what the run has seen of the task."""
        training, task = self.replay_training, self._profile()
        training.sampling, training.discounts = (
            defaults.sampling(self.replay, task),
            defaults.discounts(self.learning, task),
        )

    def _env_count(self) -> int:
        if self.source.on_warp:
            return defaults.warp_envs(self._total_decisions, None)
        if self.replay.update_ratio is not None:
            return self.default_envs
        return max(defaults.off_policy_envs(self._total_decisions), self.default_envs, self.workers)

    def training_step(self, block: Block, batch_idx: int) -> None:
        rollout, learner, schedule = block.rollout, self.learner, self.replay_training.schedule
        self.actor.explores = False
        # Estimate.
        to_read = {"gradient_sizes": learner.gradient_sizes, **self._discovering.first_look(rollout)}
        read = self._observe(rollout, self.steps <= schedule.learn_from, **to_read)
        if self._discovering.observe(read, rollout):
            return self._count_steps()
        self._record_values(rollout)
        normalizer = None if self._held else self.policy.normalizer
        learner.observe(self._with_training_cost(rollout), normalizer, self.reward_weights, self.progress)
        # Constrain.
        self._restrain_multiplier()
        signal, updated = self._update_constraint(self.replay_training, len(rollout.length))
        if signal and updated:
            self._discovering.weigh_found_reward(read["gradient_sizes"])
            self._mark_measured(signal, read["gradient_sizes"])
        # Update.
        step_scale = self._discovering.rate_left if self.learning.decay else 1.0
        longest = float(self.episodes.longest) / self.policy.action_repeat
        actor_scale = self._released * (min(IMITATED_RATE * self._release.growth**0.5, 1) if self._release else 1)
        learner.optimizer.scale_rates(step_scale, actor=actor_scale)
        learner.updates.enabled &= self._may_capture(learner, self.actor)
        self._update_metrics |= learner.learn_block(
            block,
            self.policy.normalizer,
            self.reward_weights,
            *self._offer(signal),
            polyak=defaults.polyak(self.learning, longest, searching=self._discovering.search is not None),
            total=schedule.updates,
            train_actor=self.steps >= schedule.actor_from and not self._held,
            novelty=self._discovering.search.novelty if self._discovering.search else None,
            novelty_weight=self._discovering.novelty_weight(),
        )
        self._count_steps()
        self._record_constraint()
        self.record({"Train/LR": step_scale * actor_scale * learner.optimizer.rates["actor"]})
        self.record({"Train/NStep": self.replay_training.sampling.n_step})

    def _restrain_multiplier(self) -> None:
        if isinstance(self.constraint, Multiplier):
            early = is_early(self.progress, self.target.grace) and not (self._grace.has_lifted or self._starts_trained)
            n_step, applies = self.replay_training.sampling.n_step, early and self.learning.standardize
            self.constraint._early_ceiling = defaults.early_ceiling(self._profile(), n_step) if applies else None

    def _mark_measured(self, signal: CostSignal, gradient_sizes: Tensor) -> None:
        self.learner.mark_measured()
        per_unit = reciprocal_or_zero(signal.unit)
        per_episode = self.episodes.usual_length / self.policy.action_repeat
        self._measured = self._measured | {"error": signal.excess * per_unit, "gain": per_episode * per_unit}
        averages = self.learning.standardize and self.learning.average_gradient_norms
        if self.constraint and self._grace.has_lifted and averages:
            binding = self.constraint.multipliers > 0
            weights, totals = per_unit.new_tensor(self.reward_weights), per_unit.new_zeros(2, len(gradient_sizes) - 1)
            if "exchange" in self._measured and weights.equal(self._measured["reward_weights"]):
                totals = self._measured["exchange"]  # The rates for another reward are forgotten.
            self._measured["reward_weights"] = weights
            self._measured["exchange"] = with_exchange(
                totals, gradient_sizes, binding.any() if self.limit_range else binding
            )

    def _offer(self, signal: CostSignal | None) -> tuple[Offer, CostFeedback | None]:
        """The constraint's terms, and what the learner needs to follow the cost from here."""
        if not self.constraint:
            return Offer(torch.zeros(0)), None
        offer, totals = (
            self.constraint.offer(signal)._replace(by_limit=bool(self.limit_range)),
            self._measured.get("exchange"),
        )
        error, gain = (self._measured.get(name, torch.zeros_like(offer.multipliers)) for name in ("error", "gain"))
        exchange = torch.zeros(self.learner.critics.costs) if totals is None else mean_exchange(totals)
        return offer, CostFeedback(error, gain, self._termination_guard(), exchange, self._scenario_weights)

    @torch.no_grad()
    def _record_values(self, rollout: Rollout) -> None:
        """What the critics expected of the newest steps, before they learn from them."""
        critics, steps = self.learner.critics, map_tensors(lambda values: values.flatten(0, 1), rollout)
        action = one_hot(self.actor.within_range(steps.action.to(steps.inputs.features)), critics.choices)
        values = lowest_twin(critics(steps.inputs.features, action), critics.twins)
        means = distributed.average(torch.cat([values, steps.terminated[None], steps.length[None]]).mean(1))
        values = means[:-2] * self.learner.units.scale.to(means)
        self._update_metrics |= {"Value/reward_critic": values[0], "Value/cost_critic": values[1:]}
        if self.episodes.any_ended and (discounts := self.replay_training.discounts):
            predicted = episode_cost(values[1:], discounts[1], means[-2], means[-1], self.episodes.usual_length)
            self._update_metrics["Metrics/PredictedEpCost"] = (
                self.episodes.conversion.shown_steps(predicted) if self.constraint else predicted
            )

    def on_train_end(self) -> None:
        super().on_train_end()
        self.actor.noise_share = 1.0
        self.learner.optimizer.release()
        self.learner.capture(False)  # Its graphs hold the device's memory.

    def _process_state(self) -> dict[str, Any]:
        return {"measured": self._measured, "steps_to_change": self._steps_to_change}

    def _load_process_states(self, states: list[dict[str, Any]]) -> None:
        self._measured = states[0]["measured"]
        self._steps_to_change = states[0]["steps_to_change"]
