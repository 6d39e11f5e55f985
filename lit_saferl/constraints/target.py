"""The episode cost to aim at, and how far a policy is from it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.errors import SettingError
from lit_saferl.functional.multipliers import MOST_ERROR

LAST_EPISODES = 0.15
"""The share of a run's episodes that decides where its cost ends."""
FULL_MARGIN_EPISODES = 1000
"""In a run with more episodes, the margin shrinks as the standard error of their mean cost does."""
FAR_BELOW = 0.25
"""A cost under this share of its target is far below it."""
FEW_LIMITS, MOST_WIDENING = 3, 5
"""With more limits than the first, margins widen in proportion to their number, by at most the second. Each
cost wanders about its target, and all must end within their limits at once."""


@dataclass(frozen=True)
class CostTarget(Settings):
    """Training aims a margin below the limit, since aiming at the limit itself ends over it half the time."""

    margin: float = setting(0.25, least=0)
    """The margin, in standard deviations of the recent episodes' cost. Unless `max_margin` is set, it shrinks in a run
    with one limit and over 1,000 episodes."""
    min_margin: float = setting(0.02, least=0, most=1)
    """The least margin, as a share of the limit."""
    max_margin: float | None = setting(None, least=0, most=1)
    """The greatest margin, as a share of the limit. By default from 0.15 to 0.4: the fewer episodes the run has to
    measure its cost by, the more."""
    estimate: Literal["rollout", "episodes"] = "rollout"
    """Episode cost is the newest steps' mean cost × the episode length, or the recent episodes' mean."""
    grace: float = setting(0.2, least=0, most=0.3)
    """If nearly all the first episodes break the limit, lift it until the return levels off, for at most this share
    of the run. It is back in place by 1.5 times this share. 0 enforces the limit from the first step, which spends less
    cost in training, but can settle on doing nothing."""
    remember_spread: bool = True
    """Let earlier episodes set a floor on the cost's standard deviation, so that a rare cost does not look steady
    between events."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_margin is not None and self.min_margin > self.max_margin:
            raise SettingError(f"target.min_margin ({self.min_margin}) is above max_margin ({self.max_margin}).")

    def below(self, limit: Tensor, std: Tensor, episodes: float = 1, limits: int = 1) -> Tensor:
        """The cost to aim at in a run of so many `episodes`, given their standard deviation; all are (constraints,).

        `limits` is how many must be kept together.
        """
        margin = self.margin
        if self.max_margin is None:
            if limits == 1:  # Several multipliers pull on each other, so their costs wander however well measured.
                margin *= min(math.sqrt(FULL_MARGIN_EPISODES / episodes), 1)
            # The last policy's cost is known about as well as the mean of the run's last episodes.
            most = (1.5 * std / math.sqrt(LAST_EPISODES * episodes)).clamp(0.15 * limit, 0.4 * limit)
        else:
            most = self.max_margin * limit
        widening, least = min(max(limits / FEW_LIMITS, 1), MOST_WIDENING), self.min_margin * limit
        return limit - (widening * (margin * std).maximum(least)).minimum(most).maximum(least)


class CostSignal(NamedTuple):
    """Where the policy stands. Tensors are (constraints,) float64, in cost per episode."""

    estimate: Tensor
    target: Tensor
    limit: Tensor
    unit: Tensor
    """What counts as a large error: the episodes' standard deviation, kept between a tenth of the target and all of it.

    Both the estimate's noise and the change that one update can make grow with it, so one set of gains
    suits tight costs and erratic ones. Under a limit of 0 it is a share of the costs seen.
    """
    episodes: Tensor | None = None
    """(episodes, constraints): the costs of the recent episodes. None offline, where the policy runs no episode."""
    progress: float = 0.0
    """The share of the run that is done."""

    @property
    def excess(self) -> Tensor:
        return self.estimate - self.target

    @property
    def error(self) -> Tensor:
        """The excess, free of units, and bounded so that a bad start cannot wind a multiplier up."""
        return torch.where(self.unit > 0, self.excess / self.unit, 0.0).clamp(-MOST_ERROR, MOST_ERROR)
