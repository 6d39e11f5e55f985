"""The Gaussian outputs of a dynamics model."""

import torch
from torch import Tensor
from torch.nn import functional

LOG_VARIANCE_RANGE = (-12.0, 2.0)
"""In units of each output's own spread."""


def bounded_log_variance(raw: Tensor) -> Tensor:
    """Softly kept within its range, as in appendix A.1 of Chua et al. 2018 (arXiv:1805.12114)."""
    low, high = LOG_VARIANCE_RANGE
    return low + functional.softplus(high - functional.softplus(high - raw) - low)


def gaussian_loss(mean: Tensor, log_variance: Tensor, target: Tensor, beta: float) -> Tensor:
    """½((μ − y)²/σ² + log σ²) × σ^2β with that factor held constant, elementwise.

    At β = 0 it is the negative log-likelihood, under which the most certain outputs take all of the gradient
    (Seitzer et al. 2022, arXiv:2203.09168).
    """
    loss = 0.5 * torch.addcmul(log_variance, (mean - target).square(), (-log_variance).exp())
    return loss * (beta * log_variance.detach()).exp()
