"""Running statistics, kept in float64 on the CPU whatever the networks' device and precision."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_saferl import distributed


class HostState(nn.Module):
    """A module whose plain tensor attributes are checkpointed, but never moved, cast or broadcast.

    Buffers would be all three, and some accelerators have no float64.
    """

    def get_extra_state(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def set_extra_state(self, state: Any) -> None:
        for name, value in state.items():
            setattr(self, name, value.to("cpu", copy=True))


class Moments(HostState):
    """The mean and variance of every column, over all processes. Each update keeps `retention` of the past."""

    def __init__(self, size: int, retention: float = 1.0) -> None:
        super().__init__()
        self.retention = retention
        self.count = torch.zeros((), dtype=torch.float64)
        self.mean = torch.zeros(size, dtype=torch.float64)
        self.variance = torch.zeros(size, dtype=torch.float64)

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt()

    def update(self, rows: Tensor, weight: Tensor | None = None) -> None:
        """Take in `rows`, (rows, size), each counting for its `weight`, (rows,)."""
        # The rows are summed where they lie, unless that device lacks float64.
        rows = (rows.cpu() if rows.is_mps else rows).detach().double()
        weight = rows.new_ones(len(rows)) if weight is None else weight.to(rows.device).double()
        added = weight.sum()
        mean = weight @ rows / added.clamp(min=1e-300)
        variance = weight @ (rows - mean).square() / added.clamp(min=1e-300)
        if not rows.is_cpu:
            summary = torch.cat([added[None], mean, variance]).cpu()
            added, (mean, variance) = summary[0], summary[1:].view(2, len(mean))
        if distributed.count() > 1:  # One exchange, and then the law of total variance.
            everyones = distributed.stacked(torch.cat([added[None], mean, variance]))
            counts, means, variances = everyones.split([1, len(mean), len(mean)], 1)
            shares = counts / (added := counts.sum()).clamp(min=1e-300)
            # Differences from one process's mean, so that a constant column keeps a variance of exactly 0.
            mean = (origin := means[counts.argmax()]) + (shares * (means - origin)).sum(0)
            variance = (shares * (variances + (means - mean).square())).sum(0)
        if added == 0:
            return
        self.count = self.retention * self.count + added
        share, shift = added / self.count, mean - self.mean
        self.mean = self.mean + share * shift
        self.variance = (1 - share) * (self.variance + share * shift.square()) + share * variance


class Units(HostState):
    """What each stream's rewards or costs are divided by. They are never shifted: that would change the task."""

    def __init__(self, streams: int, standardize: bool | list[bool]) -> None:
        super().__init__()
        self.standardize = standardize if isinstance(standardize, list) else [standardize] * streams
        self.moments = Moments(streams)
        self.scale = torch.tensor([not each for each in self.standardize], dtype=torch.float64)

    def update(self, rows: Tensor) -> Tensor:
        """Take in `rows`, (rows, streams). Returns the factor from the former units to the new, (streams,)."""
        former = self.scale
        if any(self.standardize):
            self.moments.update(rows)
            # A stream that hardly varies, such as a bonus for staying alive, takes its size from its mean.
            spread = torch.maximum(self.moments.std, 0.25 * self.moments.mean.abs())
            self.scale = torch.where(torch.tensor(self.standardize), spread, 1.0)
        return former * reciprocal_or_zero(self.scale)


def reciprocal_or_zero(scale: Tensor) -> Tensor:
    """1/scale, and 0 for a quantity that never varies. Adding an ε instead would bring in units."""
    return torch.where(scale > 1e-30, scale.reciprocal(), 0.0)
