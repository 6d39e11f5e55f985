"""The model-based family's base: plan a short rollout, correct the budget, fit the model."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from lit_saferl import distributed
from lit_saferl.algorithms.arguments import checked_keywords
from lit_saferl.algorithms.replaying import Replaying
from lit_saferl.batches import Block, Experience, map_tensors
from lit_saferl.config.catalog import names_where
from lit_saferl.constraints.horizon import Budgeting, HorizonBudget
from lit_saferl.constraints.target import CostTarget
from lit_saferl.envs import names
from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.experience.replay import Replay
from lit_saferl.experience.rollouts import Plan
from lit_saferl.nets.ensemble import Ensemble, GaussianEnsemble
from lit_saferl.planning.acting import PlannerSpec, PlanningActor
from lit_saferl.planning.planner import Search
from lit_saferl.planning.rules import CEM, Rule
from lit_saferl.planning.saving import find_dynamics
from lit_saferl.policy import Policy
from lit_saferl.seeding import derive_seed
from lit_saferl.tasks.registry import TASKS
from lit_saferl.updates.dynamics import fit_ensemble

LEARNED = "learned"


class ModelBased(Replaying):
    """A planning rule, and for a safe one the correction of its budget, over a dynamics model."""

    default_envs = 8
    constraint: HorizonBudget | None

    def __init__(
        self,
        env: Any,
        update: Rule,
        constraint: Budgeting | None = None,
        *,
        total_steps: int | float = 100_000,
        action_repeat: int | None = None,
        episode_window: int = 20,
        search: Search = Search(),
        ensemble: Ensemble = Ensemble(),
        replay: Replay = Replay(size=100_000),
        target: CostTarget = CostTarget(max_margin=0.4, grace=0.0, remember_spread=False),
        dynamics: Any = None,
        dynamics_kwargs: dict[str, Any] | None = None,
        model_reward: str | Callable[..., Any] | None = None,
        model_cost: str | Callable[..., Any] | None = None,
        model_termination: str | Callable[..., Any] | None = None,
        **shared: Any,
    ) -> None:
        """Choose the model and the search.

        Args:
            total_steps: The budget, in raw environment steps.
            action_repeat: The policy holds each action for this many steps; by default 1, or a built-in task's own.
            episode_window: Training metrics are means over this many recent episodes.
            dynamics: A `lit_saferl.planning.Dynamics` class, or its import path, in place of the ensemble.
            dynamics_kwargs: Passed to it after the sizes of the observation and the action.
            model_reward: Gives a raw step's reward from tensors (observation, action, next_observation). By default
                it is learned.
            model_cost: Likewise its cost. By default a built-in task's own function is used, unless this is "learned".
            model_termination: Likewise whether it ends the episode.
        """
        task = TASKS.get(names.task_name(env) or "") if isinstance(env, str) else None
        if action_repeat is None:
            action_repeat = task.action_repeat if task else 1
        shared |= {"total_steps": total_steps, "action_repeat": action_repeat, "episode_window": episode_window}
        budget = None if constraint is None else HorizonBudget(constraint, update.penalizes_uncertainty)
        super().__init__(env, budget, replay=replay, target=target, **shared)
        if update.safe and budget is None:
            safe = names_where(family="model-based", constraints="several")
            raise SettingError(f"{type(self).__name__} keeps no limit, so {type(update).__name__} needs one of {safe}.")
        if self.encoder is not None:
            raise SettingError(f"{type(self).__name__} plans on the observation itself, so it takes no encoder.")
        if dynamics is None and search.particles % ensemble.elites:
            raise SettingError(
                f"search.particles ({search.particles}) must be a multiple of ensemble.elites ({ensemble.elites}), "
                "so that each elite has as many."
            )
        if isinstance(update, CEM) and update.elites > search.samples:
            raise SettingError(
                f"cem.elites ({update.elites}) is above search.samples ({search.samples}), the plans that they are "
                "chosen from. Lower the one or raise the other."
            )
        dynamics_kwargs = checked_keywords("dynamics_kwargs", dynamics_kwargs) or {}
        # A task's function says nothing about another cost, or about observations that a wrapper has changed.
        if model_cost is None and task and not shared.get("cost_fn") and not shared.get("wrappers"):
            model_cost = task.model_cost
        functions = {"reward": model_reward, "cost": model_cost, "termination": model_termination}
        given = {name: _function(name, each) for name, each in functions.items() if each not in (None, LEARNED)}
        self.design = PlannerSpec(
            rule=update,
            search=search,
            ensemble=ensemble,
            dynamics=dynamics and find_dynamics(dynamics),
            dynamics_kwargs=dynamics_kwargs,
            given=given,
            networks={},
            normalize=self.normalize_observations,
            repeat=self.source.action_repeat,
            rewards=1,
            costs=1,
        )
        # Each fit has an optimiser of its own, but Lightning counts its steps by one that lasts.
        self.unused = nn.Parameter(torch.zeros(1))
        self._fitted = 0
        """How many decisions there had been at the last fit."""

    @property
    def actor(self) -> PlanningActor:
        assert isinstance(self.policy.actor, PlanningActor)
        return self.policy.actor

    def build(self, adapter: Adapter) -> Policy:
        self._prepare_for(adapter)
        observations, actions = adapter.observation_codec, adapter.action_codec
        if not observations.continuous:
            raise SettingError(
                f"{type(self).__name__} predicts observations, so it needs Boxes of numbers, with no image, discrete "
                f"or privileged part; this is {observations.space}. SACLag and PPOLag take it."
            )
        design = dataclasses.replace(self.design, rewards=adapter.num_rewards, costs=adapter.num_costs)
        actor = PlanningActor(observations, actions, design)
        actor.check(adapter.observation[0])
        return Policy(observations, actions, actor, normalize=False, action_repeat=adapter.action_repeat)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.unused])

    def _plan(self) -> Plan:
        self._brief_planner()
        return super()._plan()

    def _aim_changed(self) -> None:
        if self.steps:  # After `ddp_spawn` the weights come back without the episodes that the budget follows from.
            self._brief_planner()

    def _brief_planner(self) -> None:
        actor, policy, episodes = self.actor, self.policy, self.episodes
        actor.world.reward_weights.copy_(torch.tensor(self.reward_weights))
        if self.constraint:
            # The mean length would give a policy that fails early a budget for failing.
            length = float(episodes.longest) or policy.max_episode_steps or float(episodes.total[-1] + 1)
            decisions = length / policy.action_repeat
            allowance = self.constraint.allowance(self._limit, decisions, self.design.search.horizon)
            for buffer, value in zip((actor.budget, actor.penalty, actor.world.caution), allowance, strict=True):
                buffer.copy_(value)

    def training_step(self, block: Block, batch_idx: int) -> None:
        start = time.perf_counter()
        if self.constraint:
            self.constraint.progress = self.progress
        self._measure(len(block.rollout.length))
        self._learn(block)
        self.advance_global_step()
        self.steps = int(self.episodes.total[-1])
        self._brief_planner()
        if self.constraint:
            self.record({**self.constraint.metrics(), "Plan/budget": self.actor.budget})
        self._record_episodes()
        self._record_times(time.perf_counter() - start)

    def _learn(self, block: Block) -> None:
        assert self.buffer is not None
        steps, dynamics = int(self.episodes.total[-1]), self.actor.world.dynamics
        if steps < self.schedule.learn_from:
            return
        data, new, self._fitted = self._experience(), self.buffer.added - self._fitted, self.buffer.added
        if not len(data.action):
            raise SettingError(
                f"No episode has lasted one whole action_repeat ({self.policy.action_repeat} steps), so there is "
                "nothing to fit the model to. Lower action_repeat."
            )
        self.actor.world.check_finite(map_tensors(lambda each: each[-new:], data))
        generator = torch.Generator().manual_seed(derive_seed(self.seed, "dynamics", distributed.rank(), steps))
        if isinstance(dynamics, GaussianEnsemble):
            _, rewards, costs = dynamics.sizes
            data = data._replace(reward=data.reward[:, :rewards], cost=data.cost[:, :costs])
            self.record(fit_ensemble(dynamics, data, new, 1 - 0.9 * self.progress, generator))
        else:
            self.record(dynamics.fit(data, generator) or {})
            distributed.average_weights(dynamics)

    def _experience(self) -> Experience:
        assert self.buffer is not None
        policy, like = self.policy, self.actor.budget
        data = self.buffer.experience(len(self.reward_weights), policy.action_repeat)
        data = data._replace(action=policy.action_codec.to_env(data.action).view_as(data.action))
        return map_tensors(lambda each: each.to(like if each.is_floating_point() else like.device), data)

    def _process_state(self) -> dict[str, Any]:
        return {**super()._process_state(), "fitted": 0 if self.saving_compactly else self._fitted}

    def _joined(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        return {**super()._joined(states), "fitted": sum(each["fitted"] for each in states)}

    def _load_process_state(self, state: dict[str, Any]) -> None:
        super()._load_process_state(state)
        self._fitted = state["fitted"]
        if self._paused and self._paused["controller"]["memory"].shape[1] != self.actor.state_size:
            self._paused = None  # Its plans have another horizon.


def _function(name: str, given: Any) -> Callable[..., Any]:
    function = names.find_callable(given, f"model_{name}")
    names.check_arguments(function, f"it to model_{name}(observation, action, next_observation)", None, None, None)
    return function
