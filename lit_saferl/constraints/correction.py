"""The excess over the target, with what earlier updates failed to remove."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.constraints.base import Constraint, fading_guard
from lit_saferl.constraints.target import FAR_BELOW, CostSignal
from lit_saferl.functional.batches import Offer


@dataclass(frozen=True)
class Correction(Settings):
    """How much more than the measured excess an update is asked to remove, in standard deviations of the cost."""

    lr: float = setting(0.05, least=0)
    """The share of each error that is added to the correction. The papers have 0."""
    max: float = setting(5.0, above=0)
    """The correction's upper bound."""
    guard: float | None = setting(None, above=0)
    """As `Lagrange.guard`. It fades out as the correction rises to this."""


class CorrectedExcess(Constraint):
    """A step that is fitted to a noisy cost advantage saves far less than it predicts, so a rule that asks only for
    the excess settles over the limit. The running sum of the errors makes up the difference.
    """

    def __init__(self, settings: Correction) -> None:
        super().__init__()
        self.settings = settings

    def setup(self, count: int) -> None:
        super().setup(count)
        self.correction = torch.zeros_like(self.multipliers)

    def update(self, signal: CostSignal) -> None:
        self.correction = (self.correction + self.settings.lr * signal.error).clamp(0, self.settings.max)

    def offer(self, signal: CostSignal | None) -> Offer:
        if signal is None:
            return Offer(self.multipliers)
        # With hardly any cost left to remove, the update would follow the cost critic's noise, and ignore the reward.
        left = (signal.estimate / (FAR_BELOW * signal.target)).nan_to_num(0.0).clamp(0, 1)
        return Offer(self.multipliers, signal.excess + left * self.correction * signal.unit)

    def termination_guard(self) -> Tensor | None:
        return fading_guard(self.correction, self.settings.guard)

    def metrics(self) -> dict[str, Tensor]:
        return {"Misc/Correction": self.correction}

    @property
    def saturated(self) -> bool:
        return bool((self.correction >= self.settings.max).any())
