"""What a run's learning curve says about why it failed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lit_saferl.config.risk import Risk
from lit_saferl.experience.episodes import Episodes

FEWEST_POINTS = 10
"""A shorter curve shows nothing."""
FROM_PROGRESS = 0.6
"""Until this share of the run, a healthy run can look like a failed one."""


class Level(NamedTuple):
    """The mean return or cost of the recent episodes. Each field has one entry for each point of the curve."""

    mean: Tensor
    spread: Tensor
    error: Tensor
    """The mean's standard error."""


class Curve:
    """The recent episodes' return and costs, once for every hundredth of the run."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.points: list[Tensor] = []
        """Each is (3, 1 + costs): a `Level` of the return, then of each cost."""

    def add(self, steps: int, total_steps: int, episodes: Episodes, reward_weights: tuple[float, ...]) -> bool:
        """Whether a point was due."""
        if self.steps and steps < total_steps and steps - self.steps[-1] < total_steps / 100:
            return False
        rows = torch.cat([episodes.returned(reward_weights)[:, None], episodes.recent.episodes[:, episodes.costs]], 1)
        spread, mean = torch.std_mean(rows, 0, correction=0)
        self.steps.append(steps)
        self.points.append(torch.stack([mean, spread, spread / math.sqrt(len(rows))]))
        return True

    def telling(self, progress: float) -> bool:
        """Whether there is enough of it to diagnose a run at this share of its steps."""
        return len(self.points) >= FEWEST_POINTS and progress >= FROM_PROGRESS

    def levels(self) -> list[Level]:
        """The return's, then each cost's."""
        return [Level(*each) for each in torch.stack(self.points).permute(2, 1, 0)]


def return_note(level: Level, finished: bool, warm: bool, began_over: bool) -> str | None:
    """A `warm` run began from a trained policy, which need not improve. One that `began_over` its limit may have
    had to give up return for safety.
    """
    first = int(level.mean[: len(level.mean) // 10 + 1].argmin())
    start, end = level.mean[first], level.mean[-1]
    paid_for_safety = began_over and start - end > level.spread[first]
    if not (warm or paid_for_safety) and end - start <= 0.5 * level.spread[first]:
        return (
            f"The return is no better than at the start: {end:.4g}, against {start:.4g}. Check that the reward can be "
            "earned within the limit, by a run with a far higher cost_limit. If it can, raise total_steps; for a "
            "distant reward, also try exploration.noise_repeat 16 or an action_repeat."
        )
    if finished and (rise := _late_change(level)) > 0.1 * abs(end - start):
        return f"The return was still rising when the run ended: by {rise:.3g} in its last fifth. Raise total_steps."
    return None


def cost_note(name: str, level: Level, limit: float, finished: bool) -> str | None:
    """`name` begins a sentence."""
    end, highest = level.mean[-1], level.mean.max()
    if (level.mean == end).all() and not level.spread.any():
        return (
            f"{name} never varied: every episode cost {end:.4g}, so training had nothing to learn about it. Check "
            "that the environment or cost_fn gives the cost that you mean, with lit-saferl check."
        )
    # Training aims at the limit or just under it, and its noise often costs a little more than the policy does.
    if end - 2 * level.error[-1] <= 1.05 * limit:
        return None
    if end >= 0.9 * highest - 2 * level.error[-1]:
        return (
            f"{name} never fell: it is {end:.4g} against a limit of {limit:.4g}. Check that actions affect it, and "
            "that the observation shows what causes it."
        )
    if not finished:
        return None
    if (fall := -_late_change(level)) > 0.2 * (end - limit):
        return (
            f"{name} was still falling when the run ended: by {fall:.3g} in its last fifth, to {end:.4g} against a "
            f"limit of {limit:.4g}. Raise total_steps."
        )
    return (
        f"{name} stopped falling at {end:.4g}, so the limit of {limit:.4g} may be out of reach. Raise cost_limit, or "
        "try target.grace 0, which keeps the policy from settling on a costly way of doing the task."
    )


def tail_notes(risk: Risk, limits: tuple[float, ...], measured: Tensor, errors: Tensor, finished: bool) -> list[str]:
    """For each limit on bad episodes that the recent ones clearly break: at the end, or before it by a factor of 3."""
    return [
        f"{f'Cost {index}: in' if len(risk) > 1 else 'In'} training, the {tail.measure(limit)} is {value:.3g}, "
        f"against a limit of {tail.limit(limit):g}. Raise total_steps, since only the bad episodes teach this limit. "
        "If that does not help, it may be out of reach: raise cost_limit or risk."
        for index, (tail, limit, value, error) in enumerate(zip(risk, limits, measured, errors, strict=True))
        if tail and value - 2 * error > (1.05 if finished else 3) * tail.limit(limit)
    ]


def _late_change(level: Level) -> float:
    """The change over the curve's last fifth, or 0 if that is within three standard errors."""
    earlier = -1 - len(level.mean) // 5
    change = float(level.mean[-1] - level.mean[earlier])
    return change if abs(change) > 3 * math.hypot(level.error[-1], level.error[earlier]) else 0.0


def diagnose(
    curve: Curve, limits: tuple[float, ...], progress: float, warm: bool, risk: Risk | None = None, kept: bool = False
) -> list[str]:
    """A sentence or two for each failure that the curve shows. `limits` is empty for a learner that keeps none.

    Where the policy is known to have `kept` them, a higher cost in training was only that of its exploration.
    """
    if not curve.telling(progress):
        return []
    returns, *costs = curve.levels()
    began_over = any(cost.mean[0] > limit for cost, limit in zip(costs, limits, strict=False))
    # Where the first policy often passed a limit on bad episodes, the best one may earn no more than it did.
    tails = zip(costs, limits, risk or (), strict=False)
    wary = any(tail and 0 < limit < cost.mean[0] + 2 * cost.spread[0] for cost, limit, tail in tails)
    notes = [return_note(returns, progress == 1, warm or wary, began_over)]
    for index, limit in enumerate(limits):
        if kept or (risk and risk[index]):  # Under `risk`, the mean has no limit.
            limit = math.inf
        notes.append(cost_note(f"Cost {index}" if len(limits) > 1 else "The cost", costs[index], limit, progress == 1))
    return [note for note in notes if note]
