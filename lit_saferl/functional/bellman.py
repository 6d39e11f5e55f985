"""Targets for action values. A signal is one reward or one cost."""

from collections.abc import Sequence

import torch
from torch import Tensor


def extend(sums: Tensor, discount: Tensor, terms: Tensor, decay: Tensor, continues: Tensor) -> tuple[Tensor, Tensor]:
    """Add one more step to an n-step return, in the rows that `continues`, (rows,).

    `sums` and `discount` are the return so far and the weight of what follows it. `terms` are the step's rewards
    and costs, and `decay` its own discount. All four, and both results, are (rows, signals).
    """
    on = continues[:, None]
    return torch.where(on, sums + discount * terms, sums), torch.where(on, discount * decay, discount)


def step_discount(gamma: Tensor, length: Tensor, terminated: Tensor) -> Tensor:
    """γ to the power of a decision's raw steps, or 0 after termination; a truncated episode still bootstraps.

    `gamma` is (signals,), `length` and `terminated` are (rows,), and the result is (rows, signals).
    """
    return gamma ** length[:, None] * ~terminated[:, None]


def weighted_terms(terms: Tensor, weights: Tensor | Sequence[float]) -> Tensor:
    """(..., rewards + costs) as (..., 1 + costs): the rewards give way to their weighted sum."""
    reward = (terms[..., : len(weights)] * (weights if isinstance(weights, Tensor) else terms.new_tensor(weights))).sum(
        -1, keepdim=True
    )
    return torch.cat([reward, terms[..., len(weights) :]], -1)


def lowest_twin(values: Tensor, twins: int) -> Tensor:
    """(twins + costs, rows) as (1 + costs, rows): the reward's critics give way to the lowest of them."""
    return values if twins == 1 else torch.cat([values[:twins].amin(0, keepdim=True), values[twins:]])


def for_each_twin(values: Tensor, twins: int) -> Tensor:
    """(1 + costs, ...) as (twins + costs, ...)."""
    return values if twins == 1 else torch.cat([values[:1]] * (twins - 1) + [values])


def value_floors(terms: Tensor) -> Tensor:
    """(1 + costs, 1), from `terms` (..., 1 + costs): 0 for a cost that is never negative, and otherwise −∞."""
    floors = torch.where(terms.flatten(0, -2).amin(0) >= 0, 0.0, -torch.inf).to(terms)
    return torch.cat([torch.full_like(floors[:1], -torch.inf), floors[1:]])[:, None]


def episode_cost(
    value: Tensor, gamma: float, termination_rate: Tensor | float, repeat: Tensor | float, length: Tensor | float
) -> Tensor:
    """The undiscounted cost of an episode of `length` raw steps that a mean discounted `value`, (costs,), implies.

    The value sums decisions of `repeat` raw steps, each of which is the last with chance `termination_rate`.
    """
    return value * (1 - gamma**repeat * (1 - termination_rate)) * length / repeat
