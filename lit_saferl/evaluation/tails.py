"""A limit on bad episodes as a limit on a mean, so that the same bounds judge it."""

import math

import numpy as np

from lit_saferl.config.risk import Tail
from lit_saferl.evaluation.ceiling import Known, exceeds

FEWEST_IN_TAIL, FEWEST_IF_BOUNDED = 72, 10
"""CVaR is not called within its limit until so many episodes are in its tail: as many as a mean needs to show rare
bursts, unless the largest cost is stated."""


def as_mean(costs: np.ndarray, limit: float, known: Known, tail: Tail) -> tuple[np.ndarray, float, Known]:
    """A value for each of the `costs` (episodes,), whose mean is the chance or the CVaR; its limit; and its bounds.

    For CVaR the value is η + [C − η]₊ / share, with η the sample's quantile. Any fixed η gives an upper bound on CVaR.
    """
    if tail.kind == "chance":
        return exceeds(costs, limit).astype(float), tail.share, Known(1.0, 1.0, binary=True)
    quantile = float(np.sort(costs)[max(math.ceil((1 - tail.share) * len(costs) - 1e-9) - 1, 0)])

    def value(cost: float | None) -> float | None:
        return None if cost is None else quantile + max(cost - quantile, 0) / tail.share

    bounded = known.max_cost is not None and not exceeds(costs.max(), known.max_cost)
    fewest = (FEWEST_IF_BOUNDED if bounded else FEWEST_IN_TAIL) / tail.share
    if limit and not (bounded or exceeds(limit, quantile)):  # The whole tail is at the limit, with no room for more.
        fewest = math.inf
    known = Known(value(known.max_cost), value(known.largest_training_cost), fewest)
    return quantile + (costs - quantile).clip(0) / tail.share, limit, known


def as_cost(value: float, values: np.ndarray, tail: Tail) -> float:
    """The episode cost that has this `value` among CVaR's `values`, whose least is the quantile."""
    return float(values.min() + (value - values.min()) * tail.share)
