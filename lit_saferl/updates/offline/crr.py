"""Critic-regularised regression (Wang et al. 2020, arXiv:2006.15134)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs, Offer, OfflineBatch
from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.bellman import lowest_twin
from lit_saferl.functional.offline import exponential_weights
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.updates.offline.rule import Normal, QCriticRule, Sizes


@dataclass(frozen=True)
class Crr(Settings):
    """How far cloning leans toward the better actions."""

    temperature: float = setting(2.0, above=0)
    """An action's weight is exp(advantage / temperature), with advantages in units of their own spread."""
    max_weight: float = setting(20.0, above=0)
    samples: int = setting(4, least=1, most=10_000)
    """The policy's actions that an advantage is measured against."""


class CRRRule(QCriticRule):
    def __init__(self, settings: Crr) -> None:
        super().__init__()
        self.settings = settings

    def build(self, sizes: Sizes) -> StochasticActor:
        self.networks = sizes.networks
        self.actor = StochasticActor(sizes.view, sizes.actions, NetworkSpec(sizes.networks["actor"]))
        self.adopt(QCritics(sizes.view, sizes.actions.size, NetworkSpec(sizes.networks["critic"]), 2, sizes.costs))
        return self.actor

    def groups(self) -> dict[str, tuple[nn.Module, Network]]:
        return {"actor": (self.actor, self.networks["actor"]), "critics": (self.critics, self.networks["critic"])}

    def loss(self, batch: OfflineBatch, normal: Normal, offer: Offer) -> dict[str, Tensor]:
        settings, policy = self.settings, self.actor(Inputs(batch.observation))
        with torch.no_grad():
            following, std = self.actor(Inputs(batch.next_observation)), policy.log_std.exp()
            next_action = (following.mean + std * normal(*batch.action.shape)).clamp(-1, 1)
            next_values = lowest_twin(self.target_critics.forward(batch.next_observation, next_action), 2)
            actions = (policy.mean + std * normal(settings.samples, *batch.action.shape)).clamp(-1, 1)
            baseline = lowest_twin(self.critics.of_samples(batch.observation, actions), 2).mean(1)
        losses, values = self.critic_losses(batch, next_values)
        advantages = lowest_twin(values, 2) - baseline
        advantage = (self.stream_weights(advantages, offer)[:, None] * advantages).sum(0)
        weights = exponential_weights(advantage, settings.temperature, settings.max_weight)
        losses["Loss/Loss_pi"] = -(weights * policy.log_prob(batch.action)).mean()
        return {**losses, "Value/cost_critic": baseline[1:].mean(1)}
