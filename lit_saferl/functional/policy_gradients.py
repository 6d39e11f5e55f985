"""The derivatives of PPO's loss in closed form, which spare the update autograd's bookkeeping.

A `slope`, (rows,), is the derivative of a loss by each row's log-probability.
"""

import torch
from torch import Tensor

from lit_saferl.functional.choices import advantages, one_hot
from lit_saferl.functional.distributions import Categorical, Gaussian


def clipped_surrogate_slope(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """The `slope` of `clipped_surrogate_loss`: −ρA / rows, and 0 where the clipped term is the smaller."""
    plain = ratio * advantage
    return torch.where(plain <= ratio.clamp(1 - clip, 1 + clip) * advantage, plain, 0.0).div_(-len(ratio))


def gaussian_gradients(
    policy: Gaussian, action: Tensor, slope: Tensor, entropy_bonus: float, bounds_penalty: float
) -> tuple[Tensor, Tensor]:
    """Of the loss − `entropy_bonus` × mean entropy + `bounds_penalty` × `outside_bounds`.

    By the mean, (rows, action size), and by the log standard deviation that all rows share, (action size,).
    """
    std = policy.log_std[0].exp()
    deviation = (action - policy.mean).div_(std)
    weighted = deviation * slope[:, None]
    by_log_std = (weighted * deviation).sum(0).sub_(slope.sum() + entropy_bonus)
    by_mean = weighted.div_(std)
    if bounds_penalty:
        reach = std + 1
        by_mean.add_(policy.mean - policy.mean.clamp(-reach, reach), alpha=2 * bounds_penalty / len(slope))
    return by_mean, by_log_std


def logit_gradient(policy: Categorical, action: Tensor, slope: Tensor, entropy_bonus: float) -> Tensor:
    """Of the loss − `entropy_bonus` × mean entropy, by the logits, (rows, choices). `action` is (rows, heads)."""
    odds = policy.log_probs.exp()
    gradient = (one_hot(action, policy.choices) - odds).mul_(slope[:, None])
    return gradient.addcmul_(odds, advantages(policy.log_probs, odds, policy.choices), value=entropy_bonus / len(slope))
