"""Policy losses. `ratio` is π(a|s) / π_old(a|s), (rows,); every loss is a scalar."""

import torch
from torch import Tensor


def mixed_advantage(reward: Tensor, cost: Tensor, multipliers: Tensor, reward_weight: float = 1.0) -> Tensor:
    """(w·A_r − Σ λ_i A_c,i) / (w + Σ λ_i), from `reward` (rows,) and `cost` (rows, constraints).

    The `multipliers` are (constraints,), or each row's own.
    """
    return (reward_weight * reward - (cost * multipliers).sum(-1)) / (reward_weight + multipliers.sum(-1))


def surrogate_loss(ratio: Tensor, advantage: Tensor) -> Tensor:
    """−E[ρA]."""
    return -(ratio * advantage).mean()


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """−E[min(ρA, clip(ρ, 1 − ε, 1 + ε)A)], Eq. 7 of Schulman et al. 2017 (arXiv:1707.06347)."""
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratio * advantage, clipped * advantage).mean()


def outside_bounds(mean: Tensor, std: Tensor) -> Tensor:
    """E[Σ_i max(|μ_i| − 1 − σ_i, 0)²], from a Gaussian's mean μ and `std` σ, both (rows, action size).

    It is 0 while about a sixth of the samples, or more, fall on the inner side of the nearer bound.
    """
    return (mean.abs() - (1 + std)).relu().square().sum(-1).mean()


def predicted_excess(ratio: Tensor, cost_advantage: Tensor, excess: Tensor, clip: float) -> Tensor:
    """P3O's pessimistic forecast of each constraint's excess (Zhang et al. 2022, arXiv:2205.11814).

    E[max(ρA_c, clip(ρ)A_c) − A_c] + c, (constraints,), from `cost_advantage` (rows, constraints) and
    `excess` c in the same units. E[A_c] is zero over the rollout; taking it off each minibatch keeps
    sampling noise from switching the penalty on.
    """
    change = (ratio - 1)[:, None]
    worst = torch.maximum(change * cost_advantage, change.clamp(-clip, clip) * cost_advantage)
    return worst.mean(0) + excess


def focops_loss(ratio: Tensor, advantage: Tensor, kl: Tensor, temperature: float, max_kl: float) -> Tensor:
    """E[(K − ρA/λ)·1{K ≤ δ}] of Zhang et al. 2020 (arXiv:2002.06506); `kl` K is KL(π ‖ π_old), (rows,)."""
    return ((kl - ratio * advantage / temperature) * (kl <= max_kl)).mean()


def projection_loss(ratio: Tensor, cost_advantage: Tensor, kl: Tensor, weights: Tensor) -> Tensor:
    """CUP's second step, E[K + ρ Σ w_i A_c,i] (Yang et al. 2022, arXiv:2209.07089).

    `kl` K is KL(π ‖ π after the first step), (rows,), and `weights` is (constraints,).
    """
    return (kl + ratio * (cost_advantage * weights).sum(-1)).mean()
