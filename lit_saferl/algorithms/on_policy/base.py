"""The on-policy family's base: collect a rollout, tell the constraint, run the update rule."""

import copy
import functools
import math
import os
import time
import warnings
from typing import Any

import torch
from torch import Tensor

from lit_saferl import processes
from lit_saferl.algorithms.arguments import to_plain
from lit_saferl.algorithms.base import Algorithm
from lit_saferl.batches import Offer, Rollout, map_tensors
from lit_saferl.catalog import names_where
from lit_saferl.checkpoint import load
from lit_saferl.constraints.base import Constraint
from lit_saferl.constraints.target import CostTarget
from lit_saferl.data.episodes import Episodes
from lit_saferl.data.estimation import Advantages, Estimator
from lit_saferl.data.rollouts import RolloutDataset, Rollouts
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.functional.columns import columns
from lit_saferl.nets.actor import StochasticActor
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.encoder import EncoderFactory
from lit_saferl.nets.exploration import Exploration
from lit_saferl.nets.memory import Memory
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.trunk import Blueprint
from lit_saferl.policy import Policy
from lit_saferl.policy.warm_start import warm_start as copy_weights
from lit_saferl.seeding import derive_seed
from lit_saferl.updates.descent import Descent
from lit_saferl.updates.learner import Learner, Optimization, UpdateRule


class OnPolicy(Algorithm):
    """An update rule, and optionally a constraint, over fresh rollouts."""

    default_envs = 32

    def __init__(
        self,
        env: Any,
        update: UpdateRule,
        constraint: Constraint | None = None,
        *,
        actor: Network = Network(),
        critic: Network = Network(),
        cost_critic: Network = Network(),
        memory: Memory = Memory(),
        encoder: Any = None,
        encoder_kwargs: dict[str, Any] | None = None,
        normalize_observations: bool = True,
        exploration: Exploration = Exploration(),
        rollout: Rollouts = Rollouts(),
        advantage: Advantages = Advantages(),
        optimization: Optimization = Optimization(),
        target: CostTarget = CostTarget(),
        warm_start: str | os.PathLike[str] | None = None,
        **shared: Any,
    ) -> None:
        """Choose the parts.

        Args:
            actor: The policy's network.
            critic: The network of each reward's critic.
            cost_critic: The network of each cost's critic.
            encoder: A `torch.nn.Module` class, or its import path, that turns observations into features.
            encoder_kwargs: Passed to the encoder after the observation space.
            normalize_observations: Standardise continuous observations by running statistics.
            warm_start: A checkpoint whose policy and normaliser to begin from.
        """
        self._constrained = constraint is not None
        super().__init__(env, **shared)
        if not isinstance(warm_start, str | os.PathLike | None):
            raise SettingError(f"warm_start must be the path of a checkpoint, not {warm_start!r}.")
        self.update, self.constraint = update, constraint
        self.networks = {"actor": actor, "critic": critic, "cost_critic": cost_critic}
        self.memory, self.exploration, self.rollout = memory, exploration, rollout
        self.advantage, self.optimization, self.target = advantage, optimization, target
        plain, unsaved = to_plain({"encoder_kwargs": encoder_kwargs})
        if unsaved:
            raise SettingError(
                "encoder_kwargs must fit in a checkpoint: numbers, strings, and lists and dicts of them. "
                "Make other objects inside the encoder."
            )
        self.encoder = None if encoder is None else EncoderFactory(encoder, plain["encoder_kwargs"])
        self.normalize_observations, self.warm_start = normalize_observations, warm_start
        self.span = memory.sequence_length if memory.cell else 1
        self.seconds = 0.0
        self._dataset: RolloutDataset | None = None
        self._paused: dict[str, Any] | None = None
        self._check_combination(len(self.cost_limit or ()))

    def _check_combination(self, constraints: int) -> None:
        name = type(self).__name__
        if self.memory.cell and not self.update.recurrent:
            raise SettingError(f"{name} cannot train a policy with memory. These can: {names_where(memory=True)}.")
        if self.constraint and constraints > 1 and not (self.constraint.several and self.update.several):
            raise SettingError(
                f"{name} is defined for one constraint, and there are {constraints}. "
                f"These keep several: {names_where(constraints='several')}."
            )
        if self.optimization.batch_size > self.rollout.size:
            raise SettingError(
                f"optimization.batch_size ({self.optimization.batch_size}) is larger than rollout.size "
                f"({self.rollout.size}). Lower the first or raise the second."
            )

    @property
    def constrained(self) -> bool:
        return self._constrained

    @property
    def actor(self) -> StochasticActor:
        assert isinstance(self.policy.actor, StochasticActor)
        return self.policy.actor

    def build(self, adapter: Adapter) -> Policy:
        self._check_combination(adapter.num_costs)
        constraint, observations = self.constraint, adapter.observation_codec
        budget = constraint.budget() if constraint else None
        if constraint:
            constraint.setup(adapter.num_costs)
        cost_streams = adapter.num_costs if constraint and constraint.uses_cost_critic else 0
        self.estimator = Estimator(self.advantage, adapter.num_rewards, cost_streams)
        self.episodes = Episodes(adapter.num_rewards, adapter.num_costs, self.episode_window)
        self._roles = ["critic"] * self.estimator.reward_streams + ["cost_critic"] * cost_streams

        def blueprint(role: str) -> Blueprint:
            return Blueprint(self.networks[role], self.memory, self.encoder, Budget.FEATURES if budget else 0)

        actor = StochasticActor(observations.actor_view, adapter.action_codec, blueprint("actor"))
        if actor.log_std is not None:
            actor.log_std.data.fill_(math.log(self.exploration.initial_std))
            actor.log_std.requires_grad_(self.exploration.final_std is None)
        self.critics = ValueCritics(observations.critic_view, [blueprint(role) for role in self._roles])
        return Policy(
            observations,
            adapter.action_codec,
            actor,
            normalize=self.normalize_observations,
            masked=adapter.masked,
            action_repeat=adapter.action_repeat,
            budget=budget,
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        networks: dict[str, tuple[torch.nn.Module, Network]] = {"actor": (self.actor, self.networks["actor"])}
        for index, (role, trunk) in enumerate(zip(self._roles, self.critics.trunks, strict=True)):
            networks[f"{role}/{index}"] = trunk, self.networks[role]
        self.descent = Descent(networks, self.optimization.max_grad_norm)
        return self.descent.adam

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.warm_start is not None and self.steps == 0:
            copy_weights(self.policy, load(self.warm_start, encoder=self.encoder and self.encoder.module))

    def train_dataloader(self) -> RolloutDataset:
        assert self._adapter is not None
        self._dataset = RolloutDataset(self._adapter, self.policy, self.episodes, self.rollout, self.seed, self._plan)
        paused, adapter = self._paused, self._adapter
        # The run may resume on other environments than it was saved with, which then begin afresh.
        if paused is not None and len(paused["first"]) == adapter.num_envs and adapter.state_dict() is not None:
            self._dataset.load_state_dict(paused)
        return self._dataset

    @property
    def _limit(self) -> Tensor:
        return torch.tensor(self.cost_limit, dtype=torch.float64)

    def _plan(self) -> tuple[Policy, int]:
        """Ready the policy for a rollout, and say how many decisions each environment makes."""
        adapter, policy = self._adapter, self.policy
        assert adapter is not None
        if self.constraint:
            horizon = adapter.max_episode_steps or float(self.episodes.longest) or None
            self.constraint.prepare(policy.budget, self._limit, horizon, self.progress)
        if self.actor.log_std is not None:
            self.exploration.schedule(self.actor.log_std, self.progress)
        decisions = math.ceil(self.rollout.size / adapter.num_envs)
        left = (self.total_steps - self.steps) / (adapter.num_envs * adapter.action_repeat * processes.count())
        if 0 < left < 1.5 * decisions:  # End on the budget, and not with a scrap too small to learn from.
            decisions = math.ceil(left)
        if self.acting_device not in (None, self.device):
            policy = copy.deepcopy(policy).to(self.acting_device)
        return policy, math.ceil(decisions / self.span) * self.span

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return map_tensors(lambda values: values.to(device), batch)

    def training_step(self, rollout: Rollout, batch_idx: int) -> None:
        start = time.perf_counter()
        step_scale = 1 - self.progress if self.optimization.decay else 1.0
        self.descent.scale_rates(step_scale)
        learned = rollout
        if self.constraint:
            learned = self.constraint.rewrite(rollout, self._limit)
            self.estimator.termination_guard = self.constraint.termination_guard()
        context = learned, self.actor, self.critics, torch.tensor(self.reward_weights)
        samples, revise = self.estimator.samples(*context), functools.partial(self.estimator.revised, *context)
        learner = Learner(
            self.actor,
            self.critics,
            self.descent,
            self.optimization,
            samples,
            torch.Generator().manual_seed(derive_seed(self.seed, "minibatches", processes.rank(), self.steps)),
            span=self.span,
            entropy_bonus=self.exploration.entropy_bonus,
            step_scale=step_scale,
            revise=revise if self.advantage.estimator == "vtrace" else None,
        )
        statistics = self.update(learner, self._offer(rollout))
        self.advance_global_step()
        # Only now, so that the update saw the very features that the policy acted on.
        self.policy.normalizer.update(rollout.observation.flatten(0, 1))
        self.steps = int(self.episodes.total[-1])
        self._record_update(statistics, samples.behaviour.entropy().mean(), step_scale)
        self._record_episodes()
        self._record_times(time.perf_counter() - start)

    def _offer(self, rollout: Rollout) -> Offer:
        like = self.policy.normalizer.shift
        signal = self.episodes.signal(self._limit, self.target) if self.constraint else None
        if self.constraint and signal:
            self.constraint.update(signal)
        if not self.constraint or not self.constraint.uses_cost_critic:
            return Offer(like.new_zeros(0))
        multipliers, excess, reward_weight = self.constraint.offer(signal)
        if signal and excess is not None:
            self.record({"Metrics/CostEstimate": signal.estimate, "Metrics/CostTarget": signal.target})
            # An episode's cost changes by its number of decisions times the mean of ratio × raw advantage.
            decisions = self.episodes.recent.compute()[-1] * rollout.length.numel() * processes.count()
            decisions = decisions / self.episodes.newest[-1]
            excess = (excess * reciprocal_or_zero(self.estimator.scale[1:] * decisions)).to(like)
        return Offer(multipliers.to(like), excess, reward_weight)

    def _record_update(self, statistics: dict[str, Tensor], entropy: Tensor, step_scale: float) -> None:
        if (losses := statistics.pop("critics", None)) is not None:
            rewards = self.estimator.reward_streams
            self.record({"Loss/Loss_reward_critic": losses[:rewards], "Loss/Loss_cost_critic": losses[rewards:]})
        self.record(statistics | self.estimator.statistics)
        if self.constraint:
            self.record(self.constraint.metrics())
        self.record({"Train/Entropy": entropy, "Train/LR": step_scale * self.networks["actor"].lr})
        if self.actor.log_std is not None:
            self.record({"Train/PolicyStd": self.actor.log_std.detach().exp().mean()})

    def _record_episodes(self) -> None:
        episodes = self.episodes
        self.record({"Metrics/TotalCost": episodes.total[episodes.costs]})
        if episodes.any_ended:
            self.record(episodes.metrics(episodes.recent.compute(), self.reward_weights))
            return
        # Lightning's monitors fail on a missing metric, so until an episode ends they alone get a forecast.
        assert self._adapter is not None
        length = self._adapter.max_episode_steps or float(episodes.carried[:, -1].max())
        forecast = episodes.metrics(episodes.total / episodes.total[-1] * length, self.reward_weights)
        self.trainer.callback_metrics.update({name: torch.tensor(v) for name, v in columns(forecast).items()})

    def _record_times(self, update: float) -> None:
        assert self._dataset is not None
        collecting = self._dataset.seconds
        self.seconds += collecting + update
        self.record({"Time/Rollout": collecting, "Time/Update": update, "Time/Total": self.seconds})
        self.record({"Time/FPS": float(self.episodes.newest[-1]) / (collecting + update)})

    def on_train_end(self) -> None:
        self.policy.reset()
        self.descent.release()
        if not self.episodes.any_ended:
            warnings.warn(self.notes()[0], stacklevel=1)

    def notes(self) -> list[str]:
        if self.steps and not self.episodes.any_ended:
            return [
                "No episode ended during training, so its cost was never measured. "
                "Raise total_steps, lower num_envs, or set max_episode_steps."
            ]
        if self.constraint and self.constraint.saturated:
            return ["The multiplier ended at its cap: the limit may be out of reach, or the run too short."]
        return []

    def release_environment(self) -> None:
        if self._dataset is not None:
            self._paused = self._dataset.state_dict()
            self._dataset.restart()

    def teardown(self, stage: str) -> None:
        super().teardown(stage)
        self._dataset = None

    def training_state(self) -> dict[str, Any]:
        own = {
            "episodes": self.episodes.state_dict(),
            "rollouts": self._paused if self._dataset is None else self._dataset.state_dict(),
            "critic_memory": self.estimator.critic_memory,
        }
        return {"seconds": self.seconds, "processes": processes.gather(own)}

    def load_training_state(self, state: dict[str, Any], same_environment: bool) -> None:
        saved = state["processes"]
        same_layout = len(saved) == processes.count()
        own = saved[processes.rank() if same_layout else 0]
        self.seconds = state["seconds"]
        self.episodes.load_state_dict(own["episodes"])
        self._paused = own["rollouts"] if same_layout and same_environment else None
        self.estimator.critic_memory = own["critic_memory"]
