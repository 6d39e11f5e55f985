"""What the families that learn from their own episodes share: rollouts, their statistics, and a constraint."""

import copy
import dataclasses
import math
import time
import warnings
from abc import abstractmethod
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.data import IterableDataset

from lit_saferl.algorithms import defaults
from lit_saferl.algorithms.architecture import Architecture, saved_layers
from lit_saferl.algorithms.base import Algorithm
from lit_saferl.algorithms.baseline import BaselineTraining
from lit_saferl.algorithms.diagnosis import Curve, diagnose, tail_notes
from lit_saferl.algorithms.discovering import TAKEN_OVER_NOTE, Discovering
from lit_saferl.algorithms.imitating import imitate
from lit_saferl.algorithms.replay_training import ReplayTraining
from lit_saferl.algorithms.scenarios import ScenarioTraining
from lit_saferl.checkpoints import load_for_warm_start, our_entry
from lit_saferl.checkpoints.arguments import checked_keywords
from lit_saferl.config.action_limits import ActionLimits
from lit_saferl.config.catalog import ALGORITHMS, DISCRETE, names_where
from lit_saferl.config.limits import names_of
from lit_saferl.constraints.base import Constraint, Multiplier, check_weighs_cost, weighs_cost
from lit_saferl.constraints.grace import BREAKING, GracePeriod
from lit_saferl.constraints.lagrange import LagrangeMultiplier
from lit_saferl.constraints.limit_range import CostByLimit
from lit_saferl.constraints.pid import PIDMultiplier
from lit_saferl.constraints.risk import TailRisk
from lit_saferl.constraints.target import CostSignal, CostTarget
from lit_saferl.datasets import Reading
from lit_saferl.discovery import Discovery, RewardSearch
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.evaluation import PASSING, Report
from lit_saferl.experience.episodes import Episodes
from lit_saferl.experience.limiting import LimitsAdapter
from lit_saferl.experience.memory_limits import check_rollout_room
from lit_saferl.experience.noise_repeat import steps_to_change
from lit_saferl.experience.replay import Replay
from lit_saferl.experience.rollouts import Plan, RolloutDataset, Rollouts
from lit_saferl.functional.batches import Rollout
from lit_saferl.functional.columns import columns
from lit_saferl.functional.scenarios import ScenarioWeights
from lit_saferl.imitation import Cloning, Imitation, Release, is_imitated
from lit_saferl.nets.actor import is_built_in
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.encoder import EncoderFactory
from lit_saferl.nets.limit_input import KNOTS, LimitInput
from lit_saferl.nets.spending import Spending
from lit_saferl.nets.uniform import UniformActor
from lit_saferl.policy import Policy
from lit_saferl.policy.learner import LearnerPolicy
from lit_saferl.policy.limited import LimitedPolicy
from lit_saferl.policy.warm_start import warm_start as copy_weights
from lit_saferl.spaces import View
from lit_saferl.utils import distributed
from lit_saferl.utils.seeding import derive_seed

HELD_ROLLOUTS = 15


class Online(Algorithm):
    """An epoch is one rollout, and the updates that follow it."""

    episodes: Episodes
    """A family makes it in `build`."""
    replay_training: ReplayTraining | None = None
    _family_takes_risk = _takes_baseline = _takes_teacher = False
    warm_start: Any
    discovery = Discovery(novelty=0.0, narrow=False, tabular=False)

    def __init__(
        self,
        env: Any,
        constraint: Constraint | None = None,
        *,
        encoder: Any = None,
        encoder_kwargs: dict[str, Any] | None = None,
        normalize_observations: bool = True,
        rollout: Rollouts = Rollouts(),
        target: CostTarget = CostTarget(),
        warm_start: Any = None,
        imitation: Imitation = Imitation(),
        reading: Reading = Reading(),
        baseline: Any = None,
        action_limits: ActionLimits = ActionLimits(),
        **shared: Any,
    ) -> None:
        """Choose how to observe and collect.

        Args:
            encoder: A `torch.nn.Module` class, or its import path, that turns observations into features.
            encoder_kwargs: Passed to the encoder after the observation space.
            normalize_observations: Standardise continuous observations by running statistics.
            warm_start: A checkpoint whose policy and normaliser to begin from; or a controller or a dataset to imitate.
            reading: How to read a dataset in warm_start.
            baseline: Today's controller, in any form that `evaluate` takes, a checkpoint, or an import path. The
                policy is that controller plus a learned correction.
        """
        self._constrained = constraint is not None
        self._takes_risk = self._family_takes_risk and constraint is not None and weighs_cost(constraint)
        self._spends_a_budget = constraint is not None and not weighs_cost(constraint)
        has_multiplier = isinstance(constraint, LagrangeMultiplier | PIDMultiplier)
        self._takes_limit_range &= has_multiplier
        self._takes_scenarios &= has_multiplier
        super().__init__(env, **shared)
        self._imitates = is_imitated(warm_start)
        if self._imitates and not self._takes_teacher:
            raise SettingError(
                f"{type(self).__name__} takes only a checkpoint as warm_start. "
                "The on-policy and off-policy algorithms also imitate a controller or a dataset."
            )
        encoder_kwargs = checked_keywords("encoder_kwargs", encoder_kwargs)
        self.encoder = None if encoder is None else EncoderFactory(encoder, encoder_kwargs)
        self.constraint, self.rollout, self.target = constraint, rollout, target
        self.normalize_observations, self.imitation, self.reading = normalize_observations, imitation, reading
        vars(self)["warm_start"] = warm_start  # A controller that is a module must not become a part of this one.
        self._release: Release | None = None
        self._architecture: Architecture | None = None
        if baseline is not None and not self._takes_baseline:
            raise SettingError(
                f"{type(self).__name__} takes no baseline, but got {baseline!r:.40}. "
                "The on-policy and off-policy algorithms take one."
            )
        if baseline is not None and warm_start is not None:
            raise SettingError("baseline and warm_start each say where training begins. Drop one of them.")
        self._baseline = None if baseline is None else BaselineTraining(baseline)
        if action_limits:
            self._check_takes_action_limits()
        self.source.action_limits = self.eval_source.action_limits = action_limits or None
        self._shown: Adapter | None = None
        self.tail_risk = TailRisk(self.risk) if self.risk else None
        self.cost_by_limit = CostByLimit(self.limit_range, self.episode_window) if self.limit_range else None
        self.by_scenario: ScenarioTraining | None = None
        self._grace, self._curve, self._warned = GracePeriod(), Curve(), False
        self._discovering = Discovering(self)
        self.seconds = self._update_began = 0.0
        self._steps_to_change: float | None = None
        """How many decisions the observation takes to change, once that is measured."""
        self._rollouts: RolloutDataset | None = None
        self._paused: dict[str, Any] | None = None

    def _check_takes_action_limits(self) -> None:
        if not self._takes_baseline:
            raise SettingError(
                f"{type(self).__name__} takes no action_limits. The on-policy and off-policy algorithms do."
            )
        if self.source.action_repeat > 1:
            raise SettingError(
                "action_limits apply anew at every step, so no action can be held. Set action_repeat to 1."
            )
        if self._imitates:
            raise SettingError("With action_limits, warm_start must be a checkpoint. Give a controller as baseline.")

    @property
    def _starts_trained(self) -> bool:
        """Whether the first policy knows the task already."""
        return self.warm_start is not None or self._baseline is not None or self.began_by_imitating

    def _make_policy(self, adapter: Adapter) -> Policy:
        adapter = self._showing_limits(adapter)
        if self._baseline is None:
            return LimitedPolicy(self.build(adapter)) if adapter.actuator else self.build(adapter)
        one_plant = self.eval_source is self.source and (self.num_envs == 1 or not self.source.copyable)
        return self._baseline.policy(adapter, self.build, in_place=one_plant)

    def _showing_limits(self, adapter: Adapter) -> Adapter:
        return cast(Adapter, LimitsAdapter(adapter, scales=self._baseline is None)) if adapter.actuator else adapter

    @property
    def _learning_policy(self) -> Policy:
        """The one that rollouts are collected with, in `_learning_adapter`."""
        return self.policy.learner if isinstance(self.policy, LearnerPolicy) else self.policy

    @property
    def _learning_adapter(self) -> Adapter:
        assert self._adapter is not None
        if self._shown is None or self._shown.simulator is not self._adapter.simulator:
            self._shown = self._showing_limits(self._adapter)
        adapter = self._shown
        return self._baseline.adapter(adapter, self.policy) if self._baseline else adapter

    def _plan_rollout(self) -> Plan:
        if self._baseline:
            factors = self._baseline.prepare(self.steps, self.total_steps)
            if self.replay_training and self.replay_training.buffer:
                self.replay_training.buffer.rescale_actions(factors)
        return self._discovering.own_rollout() or self._next_rollout()

    @property
    def began_by_imitating(self) -> bool:
        return self._release is not None

    @property
    def _copies_weights(self) -> bool:
        return self.warm_start is not None and not self._imitates

    @property
    def _held(self) -> bool:
        """Whether only the critics learn. The constraint then waits too, since the actor could not answer it."""
        return self._release is not None and self._release.holds(self.steps)

    @property
    def _released(self) -> float:
        """The share of its learning rate that the actor has."""
        return 1.0 if self._release is None else self._release.rate(self.steps)

    def _settle_architecture(self, hidden: tuple[int, ...] | None = None) -> Architecture:
        if self._architecture is None:
            warm_hidden = saved_layers(self.warm_start) if self._copies_weights else None
            self._architecture = Architecture(hidden, warm_hidden=warm_hidden)
        return self._architecture

    def _next_rollout(self) -> Plan:
        """Ready the policy for a rollout, and say how to collect it."""
        self._tell_the_horizon()
        if self.replay_training and self.steps < (until := self.replay_training.schedule.uniform_until):
            return Plan(self._random_policy(), self._decisions(until))
        return Plan(self._acting_policy(), self._decisions(self.total_steps))

    def _random_policy(self) -> Policy:
        policy = self._acting_policy()
        narrowed = self._discovering.narrowing.actor(policy.normalizer.shift)
        return policy.acting_by(narrowed or UniformActor(policy.action_codec))

    def _default_rollout_length(self) -> int:
        return defaults.replay_rollout_length(self._profile().envs)

    def _profile(self) -> defaults.TaskProfile:
        """What the defaults follow from."""
        adapter, episodes = self._adapter, self.episodes
        assert adapter is not None
        return defaults.TaskProfile(
            decisions=self._total_decisions,
            envs=adapter.num_envs,
            action_repeat=adapter.action_repeat,
            actions=adapter.action_codec.continuous,
            horizon=adapter.max_episode_steps or float(episodes.longest),
            episode_length=episodes.usual_length,
            steps_to_change=self._steps_to_change or 0.0,
            payments=episodes.payments(self.reward_weights),
            erratic_cost=episodes.erratic_cost,
            risk=bool(self.risk),
            corrects=bool(self._baseline and adapter.action_codec.continuous),
            noise_share=self._baseline.noise_share if self._baseline else 1.0,
            multiplier=float(self.constraint.multipliers.max()) if self.constraint else 0.0,
            limit_lifted=self._grace.has_lifted,
            progress=self.progress,
        )

    @property
    def _total_decisions(self) -> float:
        """Of each process."""
        return self.total_steps / self.source.action_repeat / distributed.count()

    def _may_capture(self, *parts: Any) -> bool:
        """A CUDA graph would skip the Python in a user's own part or hook, and holds no exchange between processes."""
        if self.device.type != "cuda" or self.encoder is not None or distributed.count() > 1:
            return False
        every = [each for part in parts for each in (part.modules() if isinstance(part, nn.Module) else [part])]
        hooked = any(each._backward_hooks for each in self.parameters())
        return not hooked and all(is_built_in(type(each)) for each in every)

    @abstractmethod
    def _process_state(self) -> dict[str, Any]:
        """What resuming needs of this process, besides its episodes, rollouts and replay."""

    @abstractmethod
    def _load_process_states(self, states: list[dict[str, Any]]) -> None:
        """There are several where the run resumes on fewer processes."""

    def _add_replay(self, settings: Replay) -> ReplayTraining:
        check_weighs_cost(self.constraint, type(self).__name__)
        self.replay = settings
        training = ReplayTraining(settings, self.total_steps, warm=self._starts_trained)
        training.risk, training.with_budget = self.tail_risk, bool(self.risk or self.limit_range)
        return training

    @property
    def _takes_discrete(self) -> bool:
        return False

    def _setup_episodes(self, adapter: Adapter) -> None:
        replays = self.replay_training is not None
        actions = adapter.action_codec
        if replays and not (actions.bounded_box or (actions.bounded and self._takes_discrete)):
            others = [name for name in DISCRETE if ALGORITHMS[name].family == "off-policy" and actions.bounded]
            raise SettingError(
                f"{type(self).__name__} needs continuous actions with finite bounds, not {actions.space}. "
                f"These take it: {', '.join([*others, names_where(family='on-policy')])}."
            )
        if self.constraint:
            self.constraint.setup(KNOTS if self.limit_range else adapter.num_costs)
        steps = self.replay_training.estimate_steps if self.replay_training else 0
        sizes = adapter.num_rewards, adapter.num_costs, self.episode_window
        self.episodes = Episodes(*sizes, replays, steps, with_scenario=bool(self.scenarios))
        self.episodes.judge_by(self.cost_limit, self.risk)
        if self.tail_risk:
            self.episodes.most_finished = max(self.episodes.most_finished, self.tail_risk.window)
        if self.scenarios:
            self.by_scenario = ScenarioTraining(
                self.scenarios, adapter.observation_codec, self.episodes, self.tail_risk
            )

    def _critic_view(self, adapter: Adapter) -> View:
        view = adapter.observation_codec.critic_view
        return self.by_scenario.shown_to(view) if self.by_scenario else view

    @property
    def _scenario_weights(self) -> ScenarioWeights | None:
        return self.by_scenario.weights if self.by_scenario else None

    def _on_objective_changed(self) -> None:
        self.episodes.judge_by(self.cost_limit, self.risk)

    @property
    def _share_weights(self) -> bool:
        return self.source.team is None or self.source.team.share_weights

    def _own_budget(self) -> Budget | None:
        """What `risk` or `limit_range` adds to the policy's inputs."""
        return Spending(len(self.risk)) if self.risk else LimitInput(self.limit_range) if self.limit_range else None

    def _tell_the_horizon(self) -> None:
        if self.risk and self.policy.budget is not None and self._adapter is not None:
            horizon = self._adapter.max_episode_steps or float(self.episodes.longest) or math.inf
            self.policy.budget.horizon.fill_(horizon)

    def _observe(self, rollout: Rollout, measure_change: bool = False, **others: Tensor) -> dict[str, Tensor]:
        """Begin `training_step` by reading what the rollout shows, and the `others`, with one wait for the device."""
        began, adapter, parts = time.perf_counter(), self._adapter, self.policy.observation_codec.parts
        assert adapter is not None and self._rollouts is not None  # noqa: PT018
        # Only continuous observations show how fast a task moves.
        if measure_change and (vectors := [slice(part.start, part.stop) for part in parts if part.kind == "vector"]):
            before, after = (
                torch.cat([each[..., part] for part in vectors], -1).flatten(0, 1)
                for each in (rollout.observation, rollout.final_observation)
            )
            others["change"] = steps_to_change(before, after)
        read = self.episodes.read({**others, "faulted": adapter.faulted})
        if read["faulted"]:
            adapter.check()
        if self.by_scenario:
            self.by_scenario.observe(self.total_steps)
        if "change" in read:
            measured = float(distributed.average(read["change"]))
            former = measured if self._steps_to_change is None else self._steps_to_change
            self._steps_to_change = former + 0.2 * (measured - former)
        self._update_began = time.perf_counter()
        self._rollouts.seconds += self._update_began - began  # A device may have been collecting until now.
        return read

    def _count_steps(self) -> None:
        """End `training_step` with it. Until then, `progress` is that of the rollout's start."""
        self.advance_global_step()
        if self._release is not None:
            share, returns = (
                float(self.episodes.newest[-1]) / self.total_steps,
                self.episodes.returned(self.reward_weights),
            )
            self._release.observe(self.steps, share, returns, self._signal(), self._actor_weights)
        self.steps = int(self.episodes.total[-1])

    def _finish_update(self) -> None:
        self._record_episodes()
        super()._finish_update()
        self._record_times(time.perf_counter() - self._update_began)

    def _with_training_cost(self, rollout: Rollout) -> Rollout:
        """Call it once for each rollout, which it takes note of. Its costs become those to learn from."""
        if self._baseline:
            rollout = self._baseline.observe(rollout, self.episodes, self.total_steps)
        if self.cost_by_limit is not None:
            limits = cast(LimitInput, self.policy.budget)
            self.cost_by_limit.observe(rollout, limits, self.episodes.finished, self.episodes.whole)
        conversion, finished = self.episodes.conversion, self.episodes.finished
        rollout = rollout._replace(cost=conversion.steps(rollout.cost, rollout.length))
        if self.tail_risk is None:
            return rollout
        self.tail_risk.observe(finished[:, self.episodes.costs], finished[:, -1], conversion)
        return self.tail_risk.rewrite(rollout, conversion)

    def replay_bytes(self) -> int:
        replay, adapter = self.replay_training, self._adapter and self._learning_adapter
        return replay.size_in_bytes(adapter, max(self.total_steps, self.steps)) if replay and adapter else 0

    @property
    def constrained(self) -> bool:
        return self._constrained

    @property
    def rollout_size(self) -> int:
        """`rollout.size`, or what the run chose for it, before fitting it to the task."""
        return self.rollout.size or defaults.REPLAY_ROLLOUT

    @property
    def _limit(self) -> Tensor:
        """The ordinary one."""
        return self.episodes.conversion.limit

    def _signal(self) -> CostSignal | None:
        """Where the policy stands against the limit now in force; None while there is nothing to enforce."""
        episodes = self.episodes
        if not (self.constraint and episodes.any_ended):
            return None
        costs, returns = episodes.ordinary(), episodes.returned(self.reward_weights)
        conversion, tails = episodes.conversion, self.tail_risk
        limit, stated = conversion.limit, conversion.stated
        if tails is not None:
            limit, stated, costs = tails.judged_limit(limit), tails.judged_limit(stated), tails.judged(costs)
        if self.cost_by_limit is not None:
            # If the highest limit can be kept from the start, the task is learned under that one.
            limit = stated = self.cost_by_limit.knots
            costs = torch.where((costs > limit[-1]).double().mean() > BREAKING, costs, 0).expand(-1, KNOTS)
        # A trained policy knows the task already, and Saute's is held to the limit itself.
        grace = self.target.grace if not self._starts_trained and self.constraint.budget() is None else 0.0
        # A discrete policy can still change its ways later, and often rests on a plateau before it finds the goal.
        continuous = not self.policy.action_codec.choices
        # Doing nothing is no way to keep a floor, so a floor is never lifted.
        stretch = torch.where(stated > 0, limit / stated, 1)
        costs = costs / stretch * ~conversion.floors
        limit = stretch * self._grace.enforced(stated, costs, returns, self.progress, grace, may_end_early=continuous)
        if self._discovering.hides_cost:
            return None
        steps = defaults.steps_for_margin(self.total_steps, self._adapter.num_envs if self._adapter else 1)
        if self.cost_by_limit is not None:
            return self.cost_by_limit.signal(limit, self.target, steps, self.progress)
        signal = (self.by_scenario or episodes).signal(limit, self.target, steps, self.progress)
        signal = tails.signal(signal, self.target) if tails and signal and not self.by_scenario else signal
        return self._baseline.without_noise(signal, episodes, tails) if self._baseline and signal else signal

    def _termination_guard(self) -> Tensor | None:
        guard = self.constraint.termination_guard() if self.constraint else None
        return guard.mean(0, keepdim=True) if guard is not None and self.limit_range else guard

    def _record_constraint(self) -> None:
        """Under a `limit_range`, the multiplier and the episodes that are shown are those at `cost_limit`."""
        metrics, by_limit = self.constraint.metrics() if self.constraint else {}, self.cost_by_limit
        self.record({k: by_limit.interpolated(v, self._limit) for k, v in metrics.items()} if by_limit else metrics)

    def _record_signal(self, signal: CostSignal) -> None:
        shown = self.episodes.conversion.shown_measure
        self.record({"Metrics/CostEstimate": shown(signal.estimate), "Metrics/CostTarget": shown(signal.target)})

    def _update_constraint(self, replay: ReplayTraining, decisions: int) -> tuple[CostSignal | None, bool]:
        """After a short rollout: the signal, and whether the constraint was due to be updated with it."""
        if self.steps < replay.schedule.learn_from or self._held:
            return None, False
        signal, window = self._signal(), len(self.episodes.history) * (KNOTS if self.limit_range else 1)
        updates = replay.constraint_updates(decisions, signal and window)
        if self.constraint and signal:
            self._record_signal(signal)
            for _ in range(updates):
                self.constraint.update(signal)
        return signal, updates > 0

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self._copies_weights and self.steps == 0:
            own = ("dynamics", "model_reward", "model_cost", "model_termination")
            given = {name: value for name in own if callable(value := self._arguments.get(name))}
            encoder = self.encoder and self.encoder.module
            copy_weights(self.policy, load_for_warm_start(self.warm_start, self.policy, encoder=encoder, **given))
        if self.replay_training and self._adapter:
            size, device = self._rollout_length() * self._adapter.num_envs, self.replay_device or self.device
            self.replay_training.open(self._learning_adapter, self.steps, self.total_steps, size, device)
        self._discovering.start_counting()

    def on_train_start(self) -> None:
        super().on_train_start()
        if self._imitates and self.steps == 0:
            self._imitate(self._cloning(derive_seed(self.seed, "cloning", distributed.rank())))

    def _cloning(self, seed: int) -> Cloning:
        raise NotImplementedError

    @property
    def _actor_weights(self) -> Tensor:
        """The optimiser's vector of them. A family that takes a teacher supplies it, and `_cloning`."""
        raise NotImplementedError

    def _imitate(self, cloning: Cloning) -> None:
        began, replay = time.perf_counter(), self.replay_training
        self.episodes.total = self.episodes.total + imitate(self, cloning)
        self.steps, self.seconds = int(self.episodes.total[-1]), time.perf_counter() - began
        usual = 2 * replay.schedule.warmup if replay else HELD_ROLLOUTS * self.rollout_size * self.source.action_repeat
        hold = min(usual, self.total_steps // 10) if self.imitation.hold_steps is None else self.imitation.hold_steps
        self._release = Release(self.steps, hold, self.imitation.noise * cloning.scale, self._actor_weights.clone())
        if replay:
            replay.schedule.refill(self.steps)

    def train_dataloader(self) -> IterableDataset[Any]:
        rollouts = self._open_rollouts()
        return self.replay_training.blocks(rollouts) if self.replay_training else rollouts

    def _open_rollouts(self) -> RolloutDataset:
        if self._rollouts is not None:  # Under `reload_dataloaders_every_n_epochs`, the episodes must go on.
            return self._rollouts
        paused, adapter = self._paused, self._learning_adapter
        check_rollout_room(self._decisions(self.total_steps) * adapter.num_envs, adapter.observation[0], self.device)
        self._rollouts = RolloutDataset(
            adapter, self._learning_policy, self.episodes, self.rollout, self.seed, self._plan_rollout
        )
        # The run may resume on other environments than it was saved with, which then begin afresh.
        if paused is not None and len(paused["first"]) == adapter.num_envs and adapter.state_dict() is not None:
            self._rollouts.load_state_dict(paused)
        return self._rollouts

    def _rollout_length(self) -> int:
        """Each environment's decisions in a rollout."""
        assert self._adapter is not None
        size = self.rollout.size
        return math.ceil(size / self._adapter.num_envs) if size else self._default_rollout_length()

    def _decisions(self, until: int, length: int | None = None) -> int:
        """The rollout's `length`, by default the usual one, or what ends it on step `until` if that is near."""
        adapter, decisions = self._adapter, length or self._rollout_length()
        assert adapter is not None
        left = (until - self.steps) / (adapter.num_envs * adapter.action_repeat * distributed.count())
        # A longer rollout is better than a scrap too small to learn from.
        return math.ceil(left) if 0 < left < 1.5 * decisions else decisions

    def _acting_policy(self) -> Policy:
        if self.acting_device in (None, self.device):
            return self._learning_policy
        return copy.deepcopy(self._learning_policy).to(self.acting_device)

    def _record_episodes(self) -> None:
        episodes = self.episodes
        self.record({"Metrics/TotalCost": episodes.total[episodes.costs]})
        if episodes.any_ended:
            self.policy.largest_training_cost = tuple(episodes.worst_cost.tolist())
            self.policy.longest_training_episode = int(episodes.longest)
            mean = self.cost_by_limit.episode_at(self._limit) if self.cost_by_limit else episodes.recent.compute()
            self.record(episodes.metrics(mean, self.reward_weights))
            if self.tail_risk:
                limit = self.tail_risk.judged_limit(torch.tensor(self.cost_limit, dtype=torch.float64))
                self.record({"Metrics/EpRisk": self._recent_risk(self.tail_risk)[0], "Metrics/RiskLimit": limit})
            if self._curve.add(self.steps, self.total_steps, episodes, self.reward_weights):
                self._warn_once()
            return
        # Lightning's monitors fail on a missing metric, so until an episode ends they alone get a forecast.
        assert self._adapter is not None
        length = self._adapter.max_episode_steps or self.steps / self._adapter.num_envs / distributed.count()
        forecast = episodes.metrics(episodes.total / episodes.total[-1] * length, self.reward_weights)
        self.trainer.callback_metrics.update(
            {name: torch.tensor(v) for name, v in columns(forecast, names_of(self.cost_limit)).items()}
        )

    def _recent_risk(self, tails: TailRisk) -> tuple[Tensor, Tensor]:
        """The recent episodes' measure of each limit, and its standard error, in the user's own terms."""
        measured, error = tails.measured(max(tails.costs, self.episodes.ordinary(), key=len))
        shown = self.episodes.conversion.shown_measure
        return shown(measured), (shown(measured + error) - shown(measured)).abs()

    def _warn_once(self) -> None:
        # The curve may have had no time to answer a limit that was changed.
        if not (self._warned or self._grace.limit_changed) and (notes := self._diagnosis()):
            self._warned = True
            if distributed.rank() == 0:
                warnings.warn(f"At step {self.steps:,}: {' '.join(notes)}", stacklevel=1)

    def _diagnosis(self, kept: bool = False) -> list[str]:
        if self.limit_range:  # Its curve mixes episodes under every limit.
            return []
        if self._discovering.follows_plans:  # The curve jumps between plans, some over the limit on purpose.
            if cast(RewardSearch, self._discovering.search).findings.found:
                return []
            kept = True
        limits = self.cost_limit if self.constrained else None
        # The curve mixes scenarios, and so hides return that was given up for the sake of one of them.
        need_not_improve = self._starts_trained or bool(self.by_scenario)
        lifted = self.target.grace > 0 and self._grace.has_lifted
        notes = diagnose(self._curve, limits or (), self.progress, need_not_improve, self.risk, kept, lifted)
        if not limits or kept or not self._curve.telling(self.progress):
            return notes
        if self.by_scenario:
            notes += self.by_scenario.notes(limits, self.progress == 1)
        elif self.tail_risk:
            notes += tail_notes(self.tail_risk.risk, limits, *self._recent_risk(self.tail_risk), self.progress == 1)
        return notes

    def _record_times(self, update: float) -> None:
        assert self._rollouts is not None
        collecting = self._rollouts.seconds
        self.seconds += collecting + update
        self.record({"Time/Rollout": collecting, "Time/Update": update, "Time/Total": self.seconds})
        self.record({"Time/FPS": float(self.episodes.newest[-1]) / (collecting + update)})

    def on_train_end(self) -> None:
        self.policy.reset()
        if not self.episodes.any_ended:
            warnings.warn(self.notes()[0], stacklevel=1)

    def notes(self) -> list[str]:
        if self._discovering.ended_on_a_plan:
            return [TAKEN_OVER_NOTE, *self._diagnosis()]
        if 0 < self.steps < self.total_steps and not self.episodes.any_ended:
            return [f"No episode ended in this policy's {self.steps:,} steps of training, so it has learned little."]
        if self.steps and not self.episodes.any_ended:
            return [
                "No episode ended during training, so its cost was never measured. "
                "Raise total_steps, lower num_envs, or set max_episode_steps."
            ]
        if self._curve.telling(self.progress):
            return self._diagnosis()
        if self.constraint and self.constraint.saturated:
            name = "multiplier" if isinstance(self.constraint, Multiplier) else "pressure on cost"
            return [f"The {name} ended at its cap: the limit may be out of reach, or the run too short."]
        return []

    def _notes_beside(self, report: Report) -> list[str]:
        doubts = set(self._diagnosis()) - set(self._diagnosis(kept=True))
        same_limit = (report.cost_limit, report.risk) == (self.cost_limit, self.risk)
        refuted = doubts if doubts and same_limit and report.verdict in PASSING else set()
        return [note for note in self.notes() if note not in refuted]

    def release_environment(self) -> None:
        if self._rollouts is not None:
            self._paused = self._rollouts.state_dict()
            self._rollouts.restart()

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        if self._baseline:
            self._baseline.close()
        self._rollouts = self._shown = None

    def training_state(self) -> dict[str, Any]:
        own = {
            "episodes": self.episodes.state_dict(),
            "rollouts": self._paused if self._rollouts is None else self._rollouts.state_dict(),
            **(self.replay_training.state_dict(self.saving_compactly) if self.replay_training else {}),
            **self._process_state(),
        }
        shared = {"grace": self._grace.state_dict(), "curve": copy.deepcopy(vars(self._curve)), "warned": self._warned}
        shared |= self._discovering.state_dict()
        shared["baseline"] = self._baseline and self._baseline.state_dict()
        shared["architecture"] = self._architecture and self._architecture._asdict()
        shared["release"] = self._release and dataclasses.asdict(self._release)
        return {"seconds": self.seconds, "processes": distributed.gather_at_first(own), **shared}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = our_entry(checkpoint)["training"]["architecture"]
        if saved and Architecture(**saved) != self._architecture:
            dtype, self._architecture, self._policy = self.dtype, Architecture(**saved), None
            if self._adapter is None:
                self.setup("policy")
            else:
                self._build(self._adapter)
            self.to(dtype)
        super().on_load_checkpoint(checkpoint)

    def get_extra_state(self) -> dict[str, Tensor]:
        """After `ddp_spawn` only the state dict comes back, and the verdict needs the largest cost of training."""
        largest = self._policy and self._policy.largest_training_cost
        return {"largest_cost": torch.tensor(largest, dtype=torch.float64)} if largest else {}

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        if "largest_cost" in state:
            self.policy.largest_training_cost = tuple(state["largest_cost"].tolist())

    def load_training_state(self, state: dict[str, Any], same_environment: bool) -> None:
        saved = state["processes"]
        same_layout = len(saved) == distributed.count()
        states = saved[distributed.rank() % len(saved) :: distributed.count()]
        self.seconds, self._warned = state["seconds"], state["warned"]
        self._grace.load_state_dict(state["grace"])
        self._discovering.load_state_dict(state)
        self._release = Release(**release) if (release := state["release"]) else None
        if self._baseline:
            self._baseline.load_state_dict(state["baseline"])
        vars(self._curve).update(copy.deepcopy(state["curve"]))
        self.episodes.load_state_dict(states[0]["episodes"])
        self._paused = states[0]["rollouts"] if same_layout and same_environment else None
        if self.replay_training:
            self.replay_training.load_states(states)
        self._load_process_states(states)
