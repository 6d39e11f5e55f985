"""Actions that tanh keeps within [−1, 1]. Tensors are (rows, action size), and `noise` is standard normal."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# tanh is 0.96 here, and still has a slope to learn from.
RESPONSIVE = 2.0


def squashed_log_prob(unsquashed: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """log π(tanh u), (rows,), for u = μ + σ·noise: Eq. 21 of Haarnoja et al. 2018 (arXiv:1801.01290).

    log(1 − tanh² u) is written as 2(log 2 + u − softplus 2u), which stays finite however large u is.
    """
    log_slope = 2 * (unsquashed - functional.softplus(2 * unsquashed))
    return (-0.5 * noise.square() - (0.5 * math.log(math.tau) + math.log(4)) - log_std - log_slope).sum(-1)


def jittered(action: Tensor, noise: Tensor, std: float, most: float = math.inf) -> Tensor:
    """clip(a + clip(std·noise, ±most), ±1)."""
    return (action + (std * noise).clamp(-most, most)).clamp(-1, 1)


def saturation(unsquashed: Tensor) -> Tensor:
    """The squared distance beyond the range in which tanh responds, summed over dimensions; (rows,)."""
    return torch.relu(unsquashed.abs() - RESPONSIVE).square().sum(-1)
