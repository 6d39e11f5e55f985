"""What an off-policy update rule is: the targets of the critics, their loss, and the actor's loss."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from lit_saferl.functional.batches import Offer
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor


class Objective(NamedTuple):
    """(Q_r − Σ λ Q_c)/(1 + Σ λ) at the actor's actions."""

    loss: Tensor
    """A scalar with the gradient of its negative mean. Only the actor gets a gradient."""
    value: Tensor
    """Its mean."""
    reward_weight: Tensor
    """1/(1 + Σ λ). A term that belongs with the reward must be multiplied by it."""
    reward_gradient_size: Tensor
    """The usual size of the reward critic's gradient in the action."""
    multipliers: Tensor
    gradients: Tensor
    """(rows, action size): its gradient in the action. For a discrete choice, that is the choice's advantage."""
    weights: Tensor
    """(1 + costs, 1 or rows): of each signal's value in it."""


class Networks(Protocol):
    """What the learner gives a rule to work with."""

    actor: SquashedActor
    critics: QCritics

    def objective(self, features: Tensor, action: Tensor, noise: Tensor, offer: Offer) -> Objective: ...


class OffPolicyRule(nn.Module, ABC):
    """It knows no Trainer. `noise` is standard normal, and (rows, action size) as actions are."""

    twins: ClassVar[int] = 2
    """How many critics learn the reward."""
    actor_twins: ClassVar[int] = 1
    """The actor ascends the lowest of this many of them."""
    target_actor: ClassVar[bool] = False
    """Whether targets take their action from a slowly following copy of the actor."""
    policy_delay = 1
    """The critics' updates for each of the actor's."""
    noise: float | None = None
    """The standard deviation of the actor's exploration noise; None if it learns its own."""

    @abstractmethod
    def next_action(self, actor: SquashedActor, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """The action at which all targets bootstrap, and any bonus on the reward's value there, (rows,)."""

    def critic_losses(self, values: Tensor, targets: Tensor) -> Tensor:
        """Each critic's loss, (critics,). Both arguments are (critics, rows)."""
        return (values - targets).square().mean(1)

    def actor_loss(
        self, networks: Networks, features: Tensor, noise: Tensor, offer: Offer
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """A scalar, and metrics by name. By default the negative Lagrangian, plus the rule's `penalty`."""
        unsquashed, log_std = networks.actor.forward(features, noise)
        objective = networks.objective(features, unsquashed.tanh(), noise, offer)
        penalty, own_loss = self.penalty(unsquashed, log_std, noise, objective.reward_gradient_size)
        penalty = objective.reward_weight * penalty
        metrics = {"Loss/Loss_pi": penalty - objective.value, "Train/AppliedMultiplier": objective.multipliers}
        return objective.loss + penalty + own_loss, metrics

    def penalty(
        self, unsquashed: Tensor, log_std: Tensor | None, noise: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Two scalars: what to take off the reward's value, and a loss for the rule's own weights."""
        return torch.zeros_like(gradient), torch.zeros_like(gradient)

    def groups(self) -> dict[str, tuple[nn.Module, Network]]:
        """The rule's own weights, which step with the actor."""
        return {}

    def prepare(self, reward_scale: Tensor) -> None:
        """Called before each block, with what its rewards are divided by."""

    def anneal(self, share: float) -> None:
        """Called before each rollout, with the share of its exploration that is left."""

    def metrics(self, reward_scale: Tensor) -> dict[str, Tensor]:
        """Logged once an epoch."""
        return {}
