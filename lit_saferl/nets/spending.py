"""What a policy under a limit on bad episodes adds to its observation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_saferl.nets.budget import Budget


class Spending(Budget):
    """Tracks each cost so far, and then the raw steps taken. The best action depends on both."""

    def __init__(self, costs: int) -> None:
        super().__init__(1.0)
        self.costs, self.width = costs, 2 * costs + 1
        self._limits = (1.0,) * costs

    def arguments(self) -> dict[str, Any]:
        return {"costs": self.costs}

    def set_limits(self, limits: Sequence[float]) -> None:
        self._limits = tuple(limits)

    def fresh(self) -> Tensor:
        return torch.zeros(self.costs + 1)

    def restart(self, state: Tensor, ended: Tensor) -> Tensor:
        return state.masked_fill(ended[:, None], 0)

    def spend(self, state: Tensor, cost: Tensor, length: Tensor) -> Tensor:
        return state + torch.cat([cost, length[:, None].expand(cost.shape[0], 1)], 1)

    def features(self, state: Tensor) -> Tensor:
        """(..., width), each from −1: every cost's share of its limit and whether it is over; then the time gone."""
        *spent, steps = state.unbind(-1)
        columns = []
        for cost, limit in zip(spent, self._limits, strict=True):
            over = (cost > with_rounding(limit)).to(cost)
            columns += [(cost / limit).clamp(-1, 2) if limit else over, over]
        return torch.stack([*columns, (steps / self.horizon).clamp(max=2)], -1) * 2 - 1


def with_rounding(limit: Any) -> Any:
    """A running float32 sum of exactly the limit may come out a little above it."""
    return limit * (1 + 1e-6)
