"""A range of limits, as positions from 0 to 1 and as knots that are evenly spaced over them."""

import math

import torch
from torch import Tensor

WIDEST = 20.0
"""Positions are logarithmic in the limit. A range whose ends are further apart than this is shifted up to it."""


def shift(low: float, high: float) -> float:
    """What is added to a limit before taking its logarithm, so that a range may begin at 0."""
    return max((high - WIDEST * low) / (WIDEST - 1), 0.0)


def position_of(limit: Tensor, low: float, high: float) -> Tensor:
    """Elementwise: 0 at `low`, and 1 at `high`."""
    added = shift(low, high)
    return ((limit + added) / (low + added)).log() / math.log((high + added) / (low + added))


def limit_at(position: Tensor, low: float, high: float) -> Tensor:
    """The inverse of `position_of`."""
    added = shift(low, high)
    return ((low + added) * ((high + added) / (low + added)) ** position - added).clamp(low, high)


def knot_weights(position: Tensor, knots: int) -> Tensor:
    """The weights of linear interpolation between `knots`, (..., knots), at each `position`, (...). They sum to 1."""
    places = torch.arange(knots, device=position.device).to(position)
    return (1 - (position[..., None] * (knots - 1) - places).abs()).relu()
