"""The gradients of an on-policy update without autograd, for the networks and losses that allow it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_saferl.batches import Offer, Samples
from lit_saferl.functional.distributions import Distribution, Gaussian, parts
from lit_saferl.functional.losses import clipped_surrogate_loss
from lit_saferl.functional.policy_gradients import clipped_surrogate_slope, gaussian_gradients, logit_gradient
from lit_saferl.nets.backprop import Backprop
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import Trunk
from lit_saferl.updates.optimizer import FlatAdam


@dataclass(frozen=True)
class ClippedSurrogate:
    """PPO's loss, whose gradient is known."""

    offer: Offer
    clip: float

    def __call__(self, policy: Distribution, ratio: Tensor, batch: Samples) -> Tensor:
        return clipped_surrogate_loss(ratio, self.offer.advantage(batch), self.clip)


class CriticGradients:
    def __init__(self, critics: ValueCritics, optimizer: FlatAdam) -> None:
        self.networks = [Backprop(trunk, optimizer.gradient_of) for trunk in critics.trunks]

    def __call__(self, batch: Samples) -> Tensor:
        """Write the gradients of the critics' losses, and return those, (streams,)."""
        features = self.networks[0].compact(batch.inputs.features)
        errors = torch.stack([network.forward(features)[:, 0] for network in self.networks]).sub_(batch.value_target.T)
        slopes = errors * (batch.weight * (2 / len(batch.weight)))
        for network, slope in zip(self.networks, slopes[..., None].unbind(), strict=True):
            network.backward(slope)
        return torch.linalg.vecdot(errors, slopes).mul_(0.5)


class ActorGradients:
    """`entropy_bonuses` are those of the Gaussian and of the discrete heads."""

    def __init__(
        self,
        actor: StochasticActor,
        optimizer: FlatAdam,
        loss: ClippedSurrogate,
        entropy_bonuses: tuple[float, float],
        bounds_penalty: float,
    ) -> None:
        assert isinstance(actor.trunk, Trunk)
        self.actor, self.loss, self.entropy_bonuses, self.bounds_penalty = actor, loss, entropy_bonuses, bounds_penalty
        self.network, self._inputs = Backprop(actor.trunk, optimizer.gradient_of), actor.trunk.encoder.size
        learns_std = actor.log_std is not None and actor.log_std.requires_grad
        self._by_log_std = optimizer.gradient_of(actor.log_std) if learns_std and actor.log_std is not None else None

    def compacted(self, samples: Samples) -> Samples:
        """With states in place of one-hot features, which are slow to shuffle, if the critics read the same ones."""
        features = samples.inputs.features
        if not self.network.looks_up or features.shape[1] != self._inputs:
            return samples
        return samples._replace(inputs=samples.inputs._replace(features=self.network.compact(features)))

    def policy(self, samples: Samples) -> Distribution:
        mask = None if samples.inputs.mask is None else _by_columns(samples.inputs.mask)
        policy = self.actor._from_outputs(self.network.forward(samples.inputs.features), mask)
        return Gaussian(policy.mean, policy.log_std[:1]) if isinstance(policy, Gaussian) else policy

    def __call__(self, batch: Samples) -> tuple[Tensor, Distribution]:
        """Write the gradient of the loss with its regularizer. Returns the loss without that, and the policy."""
        policy, advantage = self.policy(batch), self.loss.offer.advantage(batch)
        action = _by_columns(batch.action)
        ratio = (policy.log_prob(action) - batch.log_prob).exp_()
        slope = clipped_surrogate_slope(ratio, advantage, self.loss.clip)
        (gaussian, categorical), gradients = parts(policy), []
        if gaussian is not None:
            continuous = action if categorical is None else action[:, : gaussian.mean.shape[1]]
            by_mean, by_log_std = gaussian_gradients(
                gaussian, continuous, slope, self.entropy_bonuses[0], self.bounds_penalty
            )
            gradients.append(by_mean)
            if self._by_log_std is not None:
                self._by_log_std.copy_(by_log_std)
        if categorical is not None:
            heads = action[:, -len(categorical.choices) :]
            gradients.append(logit_gradient(categorical, heads, slope, self.entropy_bonuses[1]))
        self.network.backward(gradients[0] if len(gradients) == 1 else torch.cat(gradients, 1))
        return clipped_surrogate_loss(ratio, advantage, self.loss.clip), policy


def _by_columns(values: Tensor) -> Tensor:
    """Laid out in memory as the network's outputs are."""
    return values.T.contiguous().T
