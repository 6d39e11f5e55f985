"""A planner as what a policy decides by."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.errors import SettingError
from lit_saferl.nets.dynamics import Dynamics
from lit_saferl.nets.ensemble import Ensemble, GaussianEnsemble
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.planning.guide import ActorCritic
from lit_saferl.planning.planner import Plan, Planner, Search
from lit_saferl.planning.rules import Rule
from lit_saferl.planning.world import StepFunction, World
from lit_saferl.spaces import ActionCodec, ObservationCodec


@dataclass(frozen=True)
class PlannerSpec:
    """All that a planning actor is made from, besides the spaces."""

    rule: Rule
    search: Search
    ensemble: Ensemble
    dynamics: type[Dynamics] | None
    """The user's own, in place of the ensemble."""
    dynamics_kwargs: Mapping[str, Any]
    given: Mapping[str, StepFunction]
    networks: Mapping[str, Network]
    """The guide's "actor" and "critic"; empty without a guide."""
    normalize: bool
    repeat: int
    rewards: int
    costs: int


class PlanningActor(nn.Module):
    """It reads raw observations. The state that it carries through an episode is its last plan."""

    budget: Tensor
    penalty: Tensor

    def __init__(self, observations: ObservationCodec, actions: ActionCodec, design: PlannerSpec) -> None:
        super().__init__()
        self.design, self.state_size = design, design.search.horizon * actions.size
        costs = design.costs if design.rule.safe else 0
        dynamics = _dynamics(observations.size, actions.size, design)
        self.world = World(dynamics, design.given, actions, design.repeat, design.rewards, costs)
        self.guide: ActorCritic | None = None
        if design.networks:
            view, blueprints = (
                observations.actor_view,
                {role: NetworkSpec(net) for role, net in design.networks.items()},
            )
            self.guide = ActorCritic(
                Normalizer(observations, design.normalize),
                SquashedActor(view, actions, blueprints["actor"], None),
                QCritics(view, actions.size, blueprints["critic"], twins=2, costs=0),
            )
        gamma = 1.0 if design.search.gamma is None else design.search.gamma
        search = dataclasses.replace(design.search, gamma=gamma**design.repeat)
        self.planner = Planner(self.world, actions.size, design.rule, search, self.guide)
        self.register_buffer("budget", torch.zeros(costs))
        self.register_buffer("penalty", torch.zeros(costs))
        self.watcher: Callable[[Plan], None] | None = None
        """Is handed each plan as it is made."""

    def check(self, observation: Tensor) -> None:
        """Try the user's own parts on one raw observation, (features,)."""
        self.world.check(observation, self.design.search.particles, self.design.rule.penalizes_uncertainty)

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """With no `generator`, every call draws the same random numbers."""
        assert inputs.memory is not None
        plan = self.planner.plan(
            inputs.features,
            previous=inputs.memory.unflatten(1, (-1, self.planner.action_size)),
            budget=self.budget,
            penalty=self.penalty,
            generator=generator or torch.Generator().manual_seed(0),
        )
        if self.watcher is not None:
            self.watcher(plan)
        return plan.actions[:, 0], plan.actions.flatten(1)


def _dynamics(observations: int, actions: int, design: PlannerSpec) -> Dynamics:
    if design.dynamics is None:
        # What a function gives, or no plan reads, is not learned.
        rewards = 0 if "reward" in design.given else design.rewards
        costs = design.costs if design.rule.safe and "cost" not in design.given else 0
        ensemble = GaussianEnsemble(observations, actions, rewards, costs, design.ensemble)
        ensemble.wants_uncertainty = design.rule.penalizes_uncertainty
        return ensemble
    try:
        return design.dynamics(observations, actions, **design.dynamics_kwargs)
    except TypeError as error:
        raise SettingError(
            f"Cannot call {design.dynamics.__name__}(observation_size, action_size, **dynamics_kwargs): {error}. "
            "Correct the class or dynamics_kwargs."
        ) from error
