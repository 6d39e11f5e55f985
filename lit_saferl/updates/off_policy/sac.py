"""Soft actor-critic (Haarnoja et al. 2018, arXiv:1801.01290), with the learned temperature of arXiv:1812.05905."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.squashing import squashed_log_prob
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.updates.off_policy.rule import OffPolicyRule


@dataclass(frozen=True)
class Sac(Settings):
    """The weight on entropy."""

    temperature: float | None = setting(None, least=0)
    """A fixed weight, in the reward's units. None learns it."""
    target_entropy: float = -1.0
    """What a learned temperature holds the entropy at, for each dimension of the action."""
    initial_temperature: float = setting(0.1, above=0)
    """Where a learned temperature starts, in the critic's units."""
    temperature_lr: float = setting(0.01, least=0)
    """Adam's rate for its logarithm."""
    policy_delay: int = setting(2, least=1)
    """The critics' updates for each of the actor's."""
    choice_temperature: float = setting(0.5, above=0)
    """For discrete actions, unless `temperature` is set: the weight, as a multiple of the usual difference between
    the choices' values. It falls with `learning.final_noise_share`."""


class SACRule(OffPolicyRule):
    """A stochastic actor with an entropy bonus, and twin critics."""

    twins, actor_twins, target_actor = 2, 2, False
    fixed: Tensor

    def __init__(self, settings: Sac) -> None:
        super().__init__()
        self.settings, self.policy_delay = settings, settings.policy_delay
        self.learns = settings.temperature is None
        if self.learns:
            self.log_temperature = nn.Parameter(torch.tensor([math.log(settings.initial_temperature)]))
        self.register_buffer("fixed", torch.zeros(1), persistent=False)

    @property
    def temperature(self) -> Tensor:
        """(1,), in the critic's units."""
        return self.log_temperature.detach().exp() if self.learns else self.fixed

    def groups(self) -> dict[str, tuple[nn.Module, Network]]:
        return {"temperature": (self, Network(lr=self.settings.temperature_lr))} if self.learns else {}

    def prepare(self, reward_scale: Tensor) -> None:
        self.fixed.copy_((self.settings.temperature or 0.0) * reciprocal_or_zero(reward_scale))

    def metrics(self, reward_scale: Tensor) -> dict[str, Tensor]:
        return {"Value/alpha": self.temperature * reward_scale}

    def next_action(self, actor: SquashedActor, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        unsquashed, log_std = actor.forward(features, noise)
        assert log_std is not None
        return unsquashed.tanh(), -self.temperature * squashed_log_prob(unsquashed, log_std, noise)

    def penalty(
        self, unsquashed: Tensor, log_std: Tensor | None, noise: Tensor, gradient: Tensor
    ) -> tuple[Tensor, Tensor]:
        assert log_std is not None
        log_prob = squashed_log_prob(unsquashed, log_std, noise).mean()
        penalty = self.temperature[0] * log_prob
        if not self.learns:
            return penalty, gradient.new_zeros(())
        shortfall = log_prob.detach() + self.settings.target_entropy * noise.shape[-1]
        return penalty, -self.log_temperature[0] * shortfall
