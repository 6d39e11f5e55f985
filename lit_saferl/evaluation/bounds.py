"""Confidence intervals for the means of episodes, and the verdict on a limit. docs/evaluation.md gives the method."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
BURST = 5.0
"""An episode of a kind not yet seen is taken to cost this many times the limit."""
NEGLIGIBLE = 0.1
"""An episode that costs at most this share of the limit says nothing of how large a violation can be."""
RARE = 0.05
"""A limit of 0 counts as kept once costly episodes are shown to be rarer than this."""

Verdict = Literal["within", "over", "undecided"]


class Estimate(NamedTuple):
    """A mean, with its two-sided 95% confidence interval."""

    mean: float
    low: float
    high: float


def unseen_share(episodes: int) -> float:
    """The highest probability that something can have, having happened in none of the `episodes`."""
    return 1 - _TAIL ** (1 / episodes)


def estimate_mean(values: np.ndarray, least_skewness: float = 0.0) -> Estimate:
    """Student's interval for `values` (episodes,), widened on the side of their longer tail.

    The widening is the first Edgeworth term of the t statistic, skewness × (2t² + 1) / 6√n.
    The upper end assumes at least `least_skewness`.
    """
    count, mean = len(values), float(values.mean())
    if count < 2:
        return Estimate(mean, -math.inf, math.inf)
    if (spread := float(values.std(ddof=1))) == 0:
        return Estimate(mean, mean, mean)
    t = float(stdtrit(count - 1, 1 - _TAIL))
    skewness = float((((values - mean) / values.std()) ** 3).mean())
    widening, error = (2 * t**2 + 1) / (6 * math.sqrt(count)), spread / math.sqrt(count)
    below, above = t + widening * max(-skewness, 0), t + widening * max(skewness, least_skewness)
    return Estimate(mean, mean - below * error, mean + above * error)


def estimate_cost(costs: np.ndarray, limit: float | None) -> Estimate:
    """`estimate_mean`, with room above for costly episodes that a sample of mostly free ones may have missed."""
    # A sample that missed the tail has too low a mean and too little skew at once. A positive quantity with this
    # spread is about as skewed as a lognormal: three times its coefficient of variation.
    positive = len(costs) > 1 and costs.min() >= 0 and costs.any()
    mean, low, high = estimate_mean(costs, 3 * float(costs.std(ddof=1) / costs.mean()) if positive else 0.0)
    free = float((np.abs(costs) <= NEGLIGIBLE * (limit or 0)).mean())
    burst = max(float(costs.max()), BURST * (limit or 0))
    allowance = free * unseen_share(len(costs)) * burst
    return Estimate(mean, max(low, 0.0) if costs.min() >= 0 else low, mean + math.hypot(high - mean, allowance))


def exceeds(cost: np.ndarray | float, limit: float) -> np.ndarray:
    """Whether `cost` is over `limit` by more than the rounding of float32 steps."""
    return np.greater(cost, limit * (1 + 1e-6))


def judge(costs: np.ndarray, limit: float) -> Verdict:
    """Whether the expected episode cost is within `limit`, from `costs` (episodes,)."""
    if limit == 0 and costs.min() >= 0:
        # One costly episode disproves a mean of 0, and no number of free ones proves it.
        return "over" if costs.any() else "within" if unseen_share(len(costs)) <= RARE else "undecided"
    _, low, high = estimate_cost(costs, limit)
    return "over" if exceeds(low, limit) else "undecided" if exceeds(high, limit) else "within"
