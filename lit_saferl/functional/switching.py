"""The maths of CAPS (Chemingui et al. 2025, arXiv:2412.18946), and of the implicit Q-learning beneath it."""

import torch
from torch import Tensor


def expectile_loss(error: Tensor, expectile: Tensor) -> Tensor:
    """Elementwise |τ − 1{u < 0}| u², Eq. 5 of Kostrikov et al. 2021 (arXiv:2110.06169). u is target less estimate."""
    return torch.where(error < 0, 1 - expectile, expectile) * error.square()


def discounted_budget(unspent: Tensor, left: Tensor, gamma: Tensor) -> Tensor:
    """The discounted value of spending `unspent`, (..., rows, costs), evenly over the decisions `left`, (rows, 1)."""
    left = left.clamp(min=1)
    return unspent * torch.where(gamma < 1, (1 - gamma**left) / ((1 - gamma).clamp(min=1e-9) * left), 1.0)


def best_affordable(reward: Tensor, cost: Tensor, budget: Tensor) -> Tensor:
    """For each row, the head with the highest `reward` among those whose `cost` fits; otherwise the last head.

    `reward` is (heads, rows), `cost` is (heads, rows, costs), `budget` is (rows, costs), and the result (rows,).
    """
    fits = ((cost <= budget) & (budget > 0)).all(-1)
    return torch.where(fits.any(0), torch.where(fits, reward, -torch.inf).argmax(0), len(reward) - 1)
