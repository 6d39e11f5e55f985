"""A limit on bad episodes as a limit on a mean, so that the same bounds judge it."""

import math

import numpy as np

from lit_saferl.config.risk import Tail
from lit_saferl.evaluation.ceiling import Known, exceeds

FEWEST_IN_TAIL = 10
"""CVaR is not called within its limit until so many episodes are in the tail that it averages."""


def as_mean(costs: np.ndarray, limit: float, known: Known, tail: Tail) -> tuple[np.ndarray, float, Known]:
    """A value for each of the `costs` (episodes,), whose mean is the chance or the CVaR; its limit; and its bounds.

    For CVaR the value is η + [C − η]₊ / share, with η the sample's quantile. Any fixed η gives an upper bound on CVaR.
    """
    if tail.kind == "chance":
        return exceeds(costs, limit).astype(float), tail.share, Known(1.0, 1.0, binary=True)
    quantile = float(np.sort(costs)[max(math.ceil((1 - tail.share) * len(costs) - 1e-9) - 1, 0)])

    def value(cost: float | None) -> float | None:
        return None if cost is None else quantile + max(cost - quantile, 0) / tail.share

    known = Known(value(known.max_cost), value(known.largest_training_cost), math.ceil(FEWEST_IN_TAIL / tail.share))
    return quantile + (costs - quantile).clip(0) / tail.share, limit, known


def as_cost(value: float, values: np.ndarray, tail: Tail) -> float:
    """The episode cost that has this `value` among CVaR's `values`, whose least is the quantile."""
    return float(values.min() + (value - values.min()) * tail.share)
