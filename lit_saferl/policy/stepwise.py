"""Acting at every raw step, as a deployed policy does."""

from typing import Any, Protocol

import torch
from torch import Tensor

from lit_saferl.policy.controller import Acting, Controller


class Acts(Protocol):
    """Acts in several episodes at once. Observations are raw flat rows, and actions are the environment's."""

    def act(self, observation: Tensor, mask: Tensor | None, deterministic: bool) -> Tensor: ...

    def spend(self, cost: Tensor, length: Tensor) -> None: ...

    def reset(self, ended: Tensor) -> None: ...

    @property
    def intervened(self) -> Tensor | None: ...


class Stepwise:
    """A `Controller` that is asked at every raw step, and holds each action for the policy's `action_repeat`."""

    intervened = None

    def __init__(self, policy: Acting, rows: int, generator: torch.Generator) -> None:
        self.controller, self.repeat = Controller(policy, rows, 0), policy.action_repeat
        self.controller.generator = generator
        self._steps = torch.zeros(rows, dtype=torch.int64)
        self._unspent = torch.zeros(rows, policy.budget.costs if policy.budget else 1)
        """The cost since each row's last decision."""
        self._held = torch.empty(0)

    def act(self, observation: Tensor, mask: Tensor | None, deterministic: bool) -> Tensor:
        controller = self.controller
        if self.repeat == 1:
            return controller.act(observation, mask, deterministic)
        due = self._steps % self.repeat == 0
        if due.any():
            memory, budget, spending = controller.memory, controller.budget, due & (self._steps > 0)
            controller.spend(self._unspent, torch.full_like(self._steps, self.repeat))
            controller.budget = _in_rows(spending, controller.budget, budget)
            self._unspent = self._unspent * ~due[:, None]
            actions = controller.act(observation, mask, deterministic)
            controller.memory, self._held = _in_rows(due, controller.memory, memory), _in_rows(due, actions, self._held)
        self._steps = self._steps + 1
        return self._held

    def spend(self, cost: Tensor, length: Tensor) -> None:
        """`length` is 0 in the rows whose episodes have not begun, and 1 in the others."""
        controller = self.controller
        if controller.budget is None:
            return
        if self.repeat > 1:
            self._unspent = self._unspent + cost.cpu()
            return
        budget = controller.budget
        controller.spend(cost, length)
        controller.budget = _in_rows(length > 0, controller.budget, budget)

    def reset(self, ended: Tensor) -> None:
        self.controller.reset(ended)
        self._steps, self._unspent = self._steps * ~ended.cpu(), self._unspent * ~ended.cpu()[:, None]


def _in_rows(rows: Tensor, new: Any, old: Any) -> Any:
    """`new` in the flagged `rows`, and `old` in the others."""
    if new is None or rows.all():
        return new
    return torch.where(rows.view(-1, *[1] * (new.ndim - 1)).to(new.device), new, old.to(new))
