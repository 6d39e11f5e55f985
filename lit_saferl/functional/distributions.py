"""Action distributions as named tuples of tensors, far cheaper to make than `torch.distributions`.

Every quantity is summed over the action's dimensions or heads, giving (rows,).
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
# Finite, so that a forbidden choice adds 0 × this, not NaN, to entropy and KL.
_FORBIDDEN = -1e9


class Gaussian(NamedTuple):
    """Independent normals; `mean` and `log_std` are (rows, action size)."""

    mean: Tensor
    log_std: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator).to(self.mean)
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def log_prob(self, action: Tensor) -> Tensor:
        deviation = (action - self.mean) * (-self.log_std).exp()
        negative = torch.addcmul(self.log_std, deviation, deviation, value=0.5).sum(-1)
        return -_HALF_LOG_TAU * action.shape[-1] - negative

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _HALF_LOG_TAU)).sum(-1)

    def kl(self, other: Any) -> Tensor:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * (-other.log_std).exp()
        return (0.5 * ((2 * log_ratio).expm1() + shift.square()) - log_ratio).sum(-1)


class Categorical(NamedTuple):
    """One independent choice a head. `log_probs` is (rows, sum of choices), the heads end to end."""

    log_probs: Tensor
    choices: tuple[int, ...]

    def mode(self) -> Tensor:
        return self._best(self.log_probs)

    def sample(self, generator: torch.Generator) -> Tensor:
        # The Gumbel-max trick. The noise is bounded, so a forbidden choice can never win.
        uniform = torch.rand(self.log_probs.shape, generator=generator).clamp_(min=1e-20)
        return self._best(self.log_probs - uniform.log_().neg_().log_().to(self.log_probs))

    def log_prob(self, action: Tensor) -> Tensor:
        heads = self.log_probs.split(list(self.choices), -1)
        return torch.cat([head.gather(-1, action[..., i, None]) for i, head in enumerate(heads)], -1).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: Any) -> Tensor:
        """KL(self ‖ other), for two distributions under one mask."""
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)

    def _best(self, scores: Tensor) -> Tensor:
        return torch.stack([head.argmax(-1) for head in scores.split(list(self.choices), -1)], -1)


def masked_categorical(logits: Tensor, choices: tuple[int, ...], mask: Tensor | None) -> Categorical:
    """Normalise `logits` head by head, over the choices that `mask` allows. Both are (rows, sum of choices)."""
    if mask is not None:
        logits = torch.where(mask, logits, _FORBIDDEN)
    return Categorical(torch.cat([head.log_softmax(-1) for head in logits.split(list(choices), -1)], -1), choices)


Distribution = Gaussian | Categorical
