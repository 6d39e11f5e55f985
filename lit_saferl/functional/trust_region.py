"""Steps within the trust region ½ΔᵀHΔ ≤ δ. All vectors are (parameters,).

g is the ascent gradient of the reward surrogate, b that of the cost surrogate, and c the constraint's
excess in the same units, so that a step Δ is feasible when c + bᵀΔ ≤ 0.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Direction(NamedTuple):
    gradient: Tensor
    natural: Tensor
    """H⁻¹ times the gradient."""

    def dot(self, other: "Direction") -> float:
        return float(self.gradient.cpu().double() @ other.natural.cpu().double())  # MPS has no float64.


def conjugate_gradients(product: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """Solve Hx = `target`, given the `product` of a positive definite H with a vector."""
    solution = torch.zeros_like(target)
    residual, search = target, target
    size = residual @ residual
    solved = 1e-10 * size
    for _ in range(iterations):
        if size <= solved:
            break
        curved = product(search)
        step = size / (search @ curved)
        solution = solution + step * search
        residual = residual - step * curved
        size, previous = residual @ residual, size
        search = residual + size / previous * search
    return solution


def natural_step(reward: Direction, max_kl: float) -> Tensor:
    """√(2δ/q) H⁻¹g with q = gᵀH⁻¹g: the best step in the region; none when g is zero."""
    q = reward.dot(reward)
    return reward.natural * (math.sqrt(2 * max_kl / q) if q > 0 else 0.0)


def cpo_step(reward: Direction, cost: Direction, c: float, max_kl: float) -> tuple[Tensor, int]:
    """The best feasible step in the region, and its case (Achiam et al. 2017, arXiv:1705.10528).

    Case 4: cost has no gradient. 3: the whole region is feasible. 2: part of it is, the present policy
    included. 1: part of it is, but not the present policy. 0: none of it is, so the step only lowers cost.
    """
    q, r, s = reward.dot(reward), reward.dot(cost), cost.dot(cost)
    free = natural_step(reward, max_kl)
    if s <= 0:
        return (free, 4) if c <= 0 else (torch.zeros_like(free), 0)
    room = 2 * max_kl - c * c / s
    if room < 0:
        return (free, 3) if c < 0 else (-natural_step(cost, max_kl), 0)
    case = 2 if c < 0 else 1
    if c + float(cost.gradient @ free) <= 0:
        return free, case
    # The dual's Δ = H⁻¹(g − νb)/λ, regrouped: step onto the constraint's plane, then along it. This form
    # stays finite when g is parallel to b, where λ is 0.
    along = Direction(reward.gradient - r / s * cost.gradient, reward.natural - r / s * cost.natural)
    onto = -c / s * cost.natural
    return (onto + natural_step(along, room / 2) if along.dot(along) > 1e-8 * q else onto), case


def pcpo_step(reward: Direction, cost: Direction, c: float, max_kl: float) -> Tensor:
    """The natural step, projected in H's metric onto the feasible side (Yang et al. 2020, arXiv:2010.03152)."""
    free = natural_step(reward, max_kl)
    s = cost.dot(cost)
    violation = max(c + float(cost.gradient @ free), 0.0)
    return free - violation / s * cost.natural if s > 0 else free


def barrier_divergence(change: float, slack: float) -> float:
    """x + (b − x) log(1 − x/b), for a `change` x in the cost with `slack` b: the Bregman divergence of b log b."""
    if math.isinf(slack):
        return 0.0
    return change + (slack - change) * math.log1p(-change / slack) if change < slack else math.inf


def barrier_step(reward: Direction, cost: Direction, slack: float, beta: float, max_kl: float) -> Tensor:
    """The natural step under H + (β/slack) bbᵀ, the curvature of KL + β `barrier_divergence` (arXiv:2411.02957).

    By Sherman and Morrison's formula it needs only the two natural gradients under H.
    """
    share = reward.dot(cost) / (slack / beta + cost.dot(cost))
    return natural_step(Direction(reward.gradient, reward.natural - share * cost.natural), max_kl)


def next_pace(pace: float, kl: float, target_kl: float) -> float:
    """The share of its learning rate that the actor keeps after an update that moved it by `kl`.

    KL grows as the square of a step, so an overshoot is cut by its square root: by at least a fifth, and at most half.
    With a twentieth won back otherwise, about one update in six overshoots.
    """
    if kl <= target_kl:
        return min(1.05 * pace, 1.0)
    return pace * min(max(math.sqrt(target_kl / kl), 0.5), 0.8)
