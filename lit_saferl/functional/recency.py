"""Drawing a replay's newer rows more often than its older ones."""

import math

from torch import Tensor


def drawn_ages(uniform: Tensor, rows: int, recency: float) -> Tensor:
    """Ages from 0 to `rows` − 1, with chances in proportion to exp(−`recency` × age / `rows`).

    There is one for each of the `uniform` numbers in [0, 1), by the inverse of the distribution function.
    """
    share = -(uniform * math.expm1(-recency)).log1p() / recency if recency else uniform
    return (share * rows).long().clamp(max=rows - 1)
