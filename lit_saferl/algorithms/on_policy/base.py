"""The on-policy family's base: collect a rollout, tell the constraint, run the update rule."""

import functools
import math
from typing import Any, cast

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from lit_saferl.algorithms import defaults
from lit_saferl.algorithms.online import Online
from lit_saferl.config.catalog import names_where
from lit_saferl.constraints.base import Constraint
from lit_saferl.discovery import Discovery, search
from lit_saferl.discovery.narrowing import NoiseActor
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.experience.advantages import AdvantageEstimator, Advantages, Discounting
from lit_saferl.experience.noise_repeat import by_hold
from lit_saferl.experience.rollouts import Plan
from lit_saferl.functional.batches import Offer, Rollout, map_tensors
from lit_saferl.functional.trust_region import next_pace
from lit_saferl.imitation import Cloning
from lit_saferl.nets.actor import DistributionActor
from lit_saferl.nets.correcting import FIRST_STD
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.exploration import Exploration
from lit_saferl.nets.mlp import MLP, Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.recurrent import Memory
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.policy import Policy
from lit_saferl.policy.team import policy_class
from lit_saferl.spaces import ActionCodec, View
from lit_saferl.updates.on_policy.analytic_gradients import Analytic, Regularization
from lit_saferl.updates.on_policy.learner import Learner, Optimization, UpdateRule, shuffled
from lit_saferl.updates.optimizer import FlatAdam
from lit_saferl.utils import distributed
from lit_saferl.utils.capture import Captured
from lit_saferl.utils.precision import tensor_cores
from lit_saferl.utils.seeding import derive_seed
from lit_saferl.utils.transfers import generator_on, to_device

NETWORK = Network(init="orthogonal_bias")
NETWORK_AUTO_LR = NETWORK.updated({"lr": None})
"""Its learning rate is twice as high if it is narrow. That lowers the noise sooner, and noise can use up a limit."""


class OnPolicy(Online):
    """An update rule, and optionally a constraint, over fresh rollouts."""

    default_envs = 32
    _family_takes_risk = _takes_scenarios = _takes_teams = _takes_baseline = _takes_teacher = True

    def __init__(
        self,
        env: Any,
        update: UpdateRule,
        constraint: Constraint | None = None,
        *,
        actor: Network = NETWORK,
        critic: Network = NETWORK,
        cost_critic: Network = NETWORK,
        memory: Memory = Memory(),
        exploration: Exploration = Exploration(),
        discovery: Discovery = Discovery(),
        advantage: Advantages = Advantages(),
        optimization: Optimization = Optimization(),
        **shared: Any,
    ) -> None:
        """Choose the parts.

        Args:
            actor: The policy's network.
            critic: The network of each reward's critic.
            cost_critic: The network of each cost's critic.
        """
        self._takes_limit_range = update.by_limit
        super().__init__(env, constraint, **shared)
        self.update, self.networks = update, {"actor": actor, "critic": critic, "cost_critic": cost_critic}
        self.memory, self.exploration, self.advantage, self.optimization = memory, exploration, advantage, optimization
        self.discovery, self.span = discovery, memory.sequence_length if memory.cell else 1
        self._lr_scale = 1.0
        self._task = defaults.TaskProfile()
        """As it was before the present rollout."""
        self._check_combination(len(self.cost_limit or ()))

    def _check_combination(self, constraints: int) -> None:
        name = type(self).__name__
        if self.memory.cell and not self.update.recurrent:
            raise SettingError(f"{name} cannot train a policy with memory. These can: {names_where(memory=True)}.")
        if self.memory.cell and (self.exploration.noise_repeat or 1) > 1:
            raise SettingError("A policy with memory learns from every step, so leave exploration.noise_repeat unset.")
        if self.constraint and constraints > 1 and not (self.constraint.several and self.update.several):
            raise SettingError(
                f"{name} is defined for one constraint, and there are {constraints}. "
                f"These keep several: {names_where(constraints='several')}."
            )
        if (self.optimization.batch_size or 0) > self.rollout_size:
            raise SettingError(
                f"optimization.batch_size ({self.optimization.batch_size}) is larger than rollout.size "
                f"({self.rollout.size}). Lower the first or raise the second."
            )

    @property
    def rollout_size(self) -> int:
        usual = defaults.rollout_size(self.total_steps / self.source.action_repeat)
        return self.rollout.size or max(usual, self.optimization.batch_size or 0)

    def _default_rollout_length(self) -> int:
        return defaults.rollout_length(self._profile(), self.rollout_size)

    def _env_count(self) -> int:
        if self.source.on_warp:
            return defaults.warp_envs(self._total_decisions, self.rollout.size)
        if self.rollout.size is not None:
            return self.default_envs
        return max(defaults.on_policy_envs(self.rollout_size), self.workers)

    @property
    def actor(self) -> DistributionActor:
        return cast(DistributionActor, self.policy.actor)

    def make_actor(self, view: View, actions: ActionCodec, spec: NetworkSpec) -> DistributionActor:
        """Override it to train an actor of your own. `view.columns` are the features that the actor may read."""
        return StochasticActor(view, actions, spec)

    def build(self, adapter: Adapter) -> Policy:
        self._check_combination(adapter.num_costs)
        constraint, observations = self.constraint, adapter.observation_codec
        self._setup_episodes(adapter)
        budget = self._own_budget() or (constraint.budget() if constraint else None)
        cost_signals = adapter.num_costs if constraint and constraint.uses_cost_critic else 0
        self.estimator = AdvantageEstimator(self.advantage, adapter.num_rewards, cost_signals)
        one_hot = isinstance(observations.space, Discrete) and observations.kinds == ["one_hot"]
        looks_up = one_hot and not (self.memory.cell or self.encoder)
        hidden = defaults.hidden_layers(self.num_envs or adapter.num_envs, adapter.action_codec.size, looks_up)
        architecture = self._settle_architecture(hidden)
        heads = max(cost_signals, 1) if architecture.one_cost_critic else 1
        self._roles = ["critic"] * self.estimator.reward_signals + ["cost_critic"] * (cost_signals // heads)

        def spec(role: str) -> NetworkSpec:
            network = architecture.actor(self.networks[role], NETWORK) if role == "actor" else self.networks[role]
            if network.hidden is None:
                network = network.updated({"hidden": architecture.hidden})
            return NetworkSpec(network, self.memory, self.encoder, budget.width if budget else 0, self._share_weights)

        actor = self.make_actor(observations.actor_view, adapter.action_codec, spec("actor"))
        if actor.log_std is not None:
            actor.log_std.data.fill_(math.log(self._first_std(len(actor.log_std))))
            actor.log_std.requires_grad_(self.exploration.final_std is None)
        self.critics = ValueCritics(self._critic_view(adapter), [spec(role) for role in self._roles], heads)
        return policy_class(observations)(
            observations,
            adapter.action_codec,
            actor,
            normalize=self.normalize_observations,
            masked=adapter.masked,
            action_repeat=adapter.action_repeat,
            budget=budget,
        )

    def _first_std(self, actions: int) -> float:
        if self._baseline:
            return self.exploration.initial_std or FIRST_STD
        return defaults.initial_std(self.exploration, actions)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        networks: dict[str, tuple[torch.nn.Module, Network]] = {"actor": (self.actor, self.networks["actor"])}
        for index, (role, trunk) in enumerate(zip(self._roles, self.critics.trunks, strict=True)):
            networks[f"{role}/{index}"] = trunk, self.networks[role]
        self.optimizer = FlatAdam(networks, self.optimization.max_grad_norm)
        self._scale_steps()
        self.learn = Captured(self._learn, self.update.capturable and not self.memory.cell)
        return self.optimizer.adam

    def _scale_steps(self) -> None:
        """The noise has its own rate, and the last layer's steps are as small as the range that it works in."""
        if (log_std := self.actor.log_std) is None:
            return
        self.optimizer.scale_steps("actor", log_std, self.exploration.std_rate)
        if self._range_share is not None and (network := self._plain_network):
            for parameter in network.linears[-1].parameters():
                self.optimizer.scale_steps("actor", parameter, to_device(self._range_share, log_std))

    @property
    def _plain_network(self) -> MLP | None:
        """The layers of the usual actor, if its actions are all continuous or all discrete."""
        trunk = self.actor._default_trunk
        return trunk.mlp if trunk and (self.actor.log_std is None or not self.actor.choices) else None

    @property
    def _can_narrow(self) -> bool:
        return self._plain_network is not None and self.exploration.initial_std is None

    @property
    def _range_share(self) -> Tensor | None:
        """(actions,): the share of each action's range that the policy works in, if not all of it."""
        std = self._discovering.narrowing.std
        return None if std is None else std / self._first_std(len(std))

    def _narrow(self, noise: NoiseActor) -> None:
        network, log_std = cast(MLP, self._plain_network), cast(Tensor, self.actor.log_std)
        network.rescale_output(noise.std / self._first_std(len(log_std)), noise.centre)
        log_std.data.copy_(noise.std.log())
        self._scale_steps()

    def _profile(self) -> defaults.TaskProfile:
        task, finding = super()._profile(), self._discovering.search
        if finding is None:
            return task
        sparse, letting_go = self.progress < search.PROTECT_UNTIL, finding.has_let_go
        return task._replace(sparse_reward=sparse, found_reward=finding.has_found, letting_go=letting_go)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.steps == 0 and self.exploration.initial_std and self.actor.log_std is not None:
            self.actor.log_std.data.fill_(math.log(self.exploration.initial_std))  # A checkpoint has brought its own.

    def _cloning(self, seed: int) -> Cloning:
        return Cloning(self.policy, seed, self.span)

    @property
    def _actor_weights(self) -> Tensor:
        return self.optimizer.vectors["actor"]

    def _next_rollout(self) -> Plan:
        task, log_std = self._profile(), self.actor.log_std
        self._task = task
        self._tell_the_horizon()
        if self.constraint:
            self.constraint.prepare(self.policy.budget, self._limit, task.horizon or None, self.progress)
        if log_std is not None:
            first = self._first_std(len(log_std))
            if self._release is not None and self.exploration.initial_std is None:
                std = self._release.std(self.progress)
                first = float(std.max())
                log_std.data.copy_(to_device(std.log(), log_std))
            log_scale = 0.0 if self._range_share is None else to_device(self._range_share.log(), log_std)
            self.exploration.schedule(log_std, first, self.progress, self.target.grace * self._grace.lifting, log_scale)
            if self._baseline:
                log_std.data.clamp_(max=math.log(first * self._baseline.noise_share))
        elif (finding := self._discovering.search) and finding.has_let_go and not finding.findings.turns:
            # A discrete policy that is certain of its way to the reward would never try another.
            finding.findings.turns += 1
            if self._plain_network:
                self._plain_network.rescale_output(0.01, 0)
        hold = defaults.on_policy_hold(self.exploration, task)
        self.estimator.settings = defaults.advantages(self.advantage, task, hold)
        return Plan(self._acting_policy(), math.ceil(self._decisions(self.total_steps) / self.span) * self.span, hold)

    def training_step(self, rollout: Rollout, batch_idx: int) -> None:
        assert self._rollouts is not None
        hold, like = self._rollouts.hold, self.policy.normalizer.shift
        # Estimate. A policy with memory never holds its noise, and so need not know how fast the task moves.
        measures_change = not (self.memory.cell or self.exploration.noise_repeat)
        to_read = {"scale": self.estimator.scale, **self._discovering.first_look(rollout)}
        read = self._observe(rollout, measures_change, **to_read)
        if self._discovering.observe(read, rollout):
            return self._count_steps()
        learned = self._with_training_cost(rollout)
        # Constrain.
        learned = self.constraint.rewrite(learned, self._limit) if self.constraint else learned
        discounting = self.estimator.discounting(self.reward_weights, self._termination_guard(), like)
        offer = map_tensors(lambda values: to_device(values, like), self._offer(hold, rollout, read["scale"]))
        discounting = discounting._replace(
            scenarios=map_tensors(lambda each: to_device(each, like), self._scenario_weights)
        )
        # Update.
        actor_scale = self._lr_scale * self._released * defaults.actor_pace(self.networks["actor"], self._task)
        self.optimizer.scale_rates(self._step_scale, actor=actor_scale)
        self._analytic = Analytic.of(self.actor, self.critics, self.optimizer)
        self.learn.enabled &= self._may_capture(self.update, self.actor, self.critics)
        terms = learned, hold, discounting, offer, self._discovering.novelty_weight()
        learn = functools.partial(self.learn, *terms, *self._passes(hold, rollout))
        with tensor_cores(like.is_cuda and self.update.capturable):  # The other rules would magnify its rounding.
            self._update_metrics |= self._rollouts.collect_during(learn) if self._overlaps else learn()
        if self.progress <= self.optimization.freeze_normalizer and not self._held:
            # Only now, so that the update saw the very features that the policy acted on.
            self.policy.normalizer.update(rollout.observation.flatten(0, 1))
        self.record({"Train/NoiseRepeat": hold, "Train/Gamma": self.estimator.settings.gamma or 0.0})
        self.record({"Train/LR": self._step_scale * actor_scale * self.optimizer.rates["actor"]})
        self._record_constraint()
        self._count_steps()

    @property
    def _overlaps(self) -> bool:
        """A baseline's noise follows each rollout in turn, and the last rollout has a length of its own."""
        plain = self.device.type == "cpu" and not (torch.is_autocast_enabled("cpu") or self._baseline)
        room = self.total_steps - self.episodes.total[-1] >= 1.5 * self.episodes.newest[-1]
        return self.optimization.overlap and plain and bool(room) and not self._evaluator.layout(self).borrowed

    @property
    def _step_scale(self) -> float:
        return self._discovering.rate_left if self.optimization.decay else 1.0

    def _offer(self, hold: int, rollout: Rollout, scale: Tensor) -> Offer:
        """Update the constraint, and give its terms. The excess that it offers is made one for each row."""
        signal = self._signal()
        if self.constraint and signal and not self._held:
            self.constraint.update(signal)
            self._discovering.weigh_found_reward(scale)
        if not self.constraint or not self.constraint.uses_cost_critic:
            return Offer(torch.zeros(0))
        multipliers, excess, reward_weight = self.constraint.offer(signal)[:3]
        if signal and excess is not None:
            self._record_signal(signal)
            # An episode's cost changes by its number of rows times the mean of ratio × raw advantage.
            rows_a_step = _rows(rollout, hold) * distributed.count() / self.episodes.newest[-1]
            excess = excess / (self.episodes.usual_length * rows_a_step)
        return Offer(multipliers, excess, reward_weight, by_limit=bool(self.limit_range))

    def _passes(self, hold: int, rollout: Rollout) -> tuple[Tensor, int, Regularization, Optimization]:
        """How to go over this rollout."""
        settings, task, like = self.optimization, self._task, self.policy.normalizer.shift
        rows = _rows(rollout, hold)
        generator = generator_on(like.device, derive_seed(self.seed, "minibatches", distributed.rank(), self.steps))
        orders = shuffled(settings.passes, rows // self.span, generator, like.device)
        minibatches = min(defaults.minibatches(settings.batch_size, rows, hold, task.envs), rows // self.span)
        continuous, discrete = to_device(
            [defaults.entropy_bonus(self.exploration, task, each) for each in (False, True)], like
        )
        if self._release is not None and self.exploration.entropy_bonus is None:
            discrete = discrete * self._release.entropy_share
        bounds = self.exploration.bounds_penalty * self.policy.action_codec.bounded
        return orders, minibatches, Regularization(continuous, discrete, bounds), settings

    def _learn(
        self,
        rollout: Rollout,
        hold: int,
        discounting: Discounting,
        offer: Offer,
        novelty_weight: Tensor | None,
        orders: Tensor,
        minibatches: int,
        regularization: Regularization,
        settings: Optimization,
    ) -> dict[str, Tensor]:
        """Estimate the advantages and run the update rule, as a function of tensors. Returns the metrics."""
        context = by_hold(rollout, hold), self.actor, self.critics, discounting
        samples, values = self.estimator.samples(*context)
        if self._discovering.search and novelty_weight is not None:
            bonus = self._discovering.search.novelty.advantage(context[0]).T.flatten() * samples.weight
            samples = samples._replace(reward_advantage=samples.reward_advantage + novelty_weight * bonus)
        if offer.excess is not None:
            offer = offer._replace(excess=offer.excess * reciprocal_or_zero(self.estimator.scale[1:]).to(offer.excess))
        learner = Learner(
            self.actor,
            self.critics,
            self.optimizer,
            samples,
            orders,
            minibatches,
            settings.target_kl,
            self._analytic,
            regularization,
            span=self.span,
            step_scale=self._step_scale * self._released,
            revise=functools.partial(self.estimator.revised, *context)
            if self.advantage.estimator == "vtrace"
            else None,
        )
        metrics = {**self.update(learner, offer), **values, "Train/Entropy": samples.behaviour.entropy().mean()}
        if (losses := metrics.pop("critics", None)) is not None:
            rewards = self.estimator.reward_signals
            metrics |= {"Loss/Loss_reward_critic": losses[:rewards], "Loss/Loss_cost_critic": losses[rewards:]}
        if self.actor.log_std is not None:
            metrics["Train/PolicyStd"] = self.actor.log_std.detach().exp().mean()
        return metrics

    def _finish_update(self) -> None:
        super()._finish_update()
        if self.optimization.brake and self.optimization.target_kl is not None and "Train/KL" in self.metrics:
            self._lr_scale = next_pace(self._lr_scale, self.metrics["Train/KL"], self.optimization.target_kl)

    def on_train_end(self) -> None:
        super().on_train_end()
        self.optimizer.release()
        del self.learn  # Its graphs hold the device's memory.

    def _process_state(self) -> dict[str, Any]:
        memory = self.estimator.critic_memory
        return {"critic_memory": memory, "pace": self._lr_scale, "steps_to_change": self._steps_to_change}

    def _load_process_states(self, states: list[dict[str, Any]]) -> None:
        state = states[0]
        self.estimator.critic_memory, self._lr_scale = state["critic_memory"], state["pace"]
        self._steps_to_change = state["steps_to_change"]


def _rows(rollout: Rollout, hold: int) -> int:
    """How many it gives to learn from: one for each draw of noise."""
    decisions, envs = rollout.length.shape
    return math.ceil(decisions / hold) * envs
