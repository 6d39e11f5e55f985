"""From the limit on an episode to the budget of a plan."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.constraints.base import Allowance, Constraint
from lit_saferl.constraints.target import CostSignal


@dataclass(frozen=True)
class Budgeting(Settings):
    """A plan's budget is its share of the limit, divided by a correction that follows the measured episode cost."""

    lr: float = setting(0.4, least=0)
    """The step in the correction's logarithm, for a cost twice its target. It falls to a tenth over the run."""
    most: float = setting(10.0, least=1)
    """The correction stays between this and its reciprocal."""
    caution: float = setting(1.0, least=0)
    """Inflates the model's noise by this times the logarithm of a correction above 1. When a single predicted hit
    already breaks the budget, only more noise can make plans keep further from a hazard."""


class HorizonBudget(Constraint):
    """With `by_penalty`, as CAP has it, a cost that is too high is charged to uncertainty and the budget stays."""

    def __init__(self, settings: Budgeting, by_penalty: bool) -> None:
        super().__init__()
        self.settings, self.by_penalty = settings, by_penalty

    def setup(self, count: int) -> None:
        super().setup(count)
        self.log_correction = torch.zeros(count, dtype=torch.float64)
        self.unit = torch.zeros(count, dtype=torch.float64)

    def update(self, signal: CostSignal) -> None:
        # A rare, large cost must count for more than one quiet episode, so the error is not bounded.
        error = torch.where(signal.target > 0, signal.excess / signal.target, signal.error)
        step = self.settings.lr * max(1 - signal.progress, 0.1) * error
        bound = math.log(self.settings.most)
        self.log_correction, self.unit = (self.log_correction + step).clamp(-bound, bound), signal.unit

    def allowance(self, limit: Tensor, episode: float, horizon: int) -> Allowance:
        share, tightening = min(horizon / episode, 1.0), self.log_correction.clamp(min=0)
        if self.by_penalty:
            penalty = 0.5 * tightening * torch.maximum(limit, self.unit) * share / horizon
            return Allowance(limit * share * (tightening - self.log_correction).exp(), penalty, torch.ones(()))
        caution = 1 + self.settings.caution * tightening.max()
        return Allowance(limit * share * (-self.log_correction).exp(), torch.zeros_like(limit), caution)

    @property
    def saturated(self) -> bool:
        return self.settings.most > 1 and bool((self.log_correction >= math.log(self.settings.most)).any())

    def metrics(self) -> dict[str, Tensor]:
        return {"Metrics/BudgetCorrection": self.log_correction.exp()}
