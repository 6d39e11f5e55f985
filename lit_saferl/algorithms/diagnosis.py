"""What a run's learning curve says about why it failed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lit_saferl.config.limits import Requirement, requirements_of
from lit_saferl.config.risk import Risk
from lit_saferl.experience.episodes import Episodes

FEWEST_POINTS = 10
"""A shorter curve shows nothing."""
FROM_PROGRESS = 0.6
"""Until this share of the run, a healthy run can look like a failed one."""


class Level(NamedTuple):
    """The mean return or cost of the recent episodes. Each field has one entry for each point of the curve."""

    mean: Tensor
    std: Tensor
    error: Tensor
    """The mean's standard error."""


class Curve:
    """The recent episodes' return and costs, once for every hundredth of the run."""

    def __init__(self) -> None:
        self.steps: list[int] = []
        self.points: list[Tensor] = []
        """Each is (3, 1 + costs): a `Level` of the return, then of each cost in its limit's own terms."""

    def add(self, steps: int, total_steps: int, episodes: Episodes, reward_weights: tuple[float, ...]) -> bool:
        """Whether a point was due."""
        if self.steps and steps < total_steps and steps - self.steps[-1] < total_steps / 100:
            return False
        costs = episodes.conversion.shown(episodes.ordinary())
        rows = torch.cat([episodes.returned(reward_weights)[:, None], costs], 1)
        std, mean = torch.std_mean(rows, 0, correction=0)
        self.steps.append(steps)
        self.points.append(torch.stack([mean, std, std / math.sqrt(len(rows))]))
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
    paid_for_safety = began_over and start - end > level.std[first]
    if not (warm or paid_for_safety) and end - start <= 0.5 * level.std[first]:
        better = "hardly better" if end - start > 2 * math.hypot(level.error[first], level.error[-1]) else "no better"
        return (
            f"The return is {better} than at the start: {end:.4g}, against {start:.4g}. Check that the reward can be "
            "earned within the limit, by a run with a far higher cost_limit. If it can, raise total_steps; for a "
            "distant reward, also try exploration.noise_repeat 16 or an action_repeat."
        )
    if finished and (rise := _late_change(level)) > 0.1 * abs(end - start):
        return f"The return was still rising when the run ended: by {rise:.3g} in its last fifth. Raise total_steps."
    return None


def cost_note(
    name: str, level: Level, own: Requirement, finished: bool, binds: bool, warm: bool, lifted: bool
) -> str | None:
    """`name` begins a sentence. Unless the limit `binds` the mean, only a cost that never varied is noted.

    A `warm` run began from a controller or a trained policy, which may avoid the cost altogether. A limit was
    `lifted` if the run had a grace period.
    """
    level, limit = level._replace(mean=own.mirrored(level.mean)), own.ordinary_limit
    end, highest = level.mean[-1], level.mean.max()
    shown, against = (
        own.amount(f"{own.mirrored(end):.4g}"),
        f"{'floor' if own.is_floor else 'limit'} of {own.bound:.4g}",
    )
    fell, falling, ease = ("rose", "rising", "Lower") if own.is_floor else ("fell", "falling", "Raise")
    if (level.mean == end).all() and not level.std.any():
        expected = warm and end <= limit
        advice = "That is fine if the first policy already avoided this cost. Otherwise check" if expected else "Check"
        return (
            f"{name} never varied: every episode {'had' if own.is_floor else 'cost'} {shown}, so training had nothing "
            f"to learn about it. {advice} that the environment or cost_fn gives the cost that you mean, with "
            "lit-saferl check."
        )
    # Training aims at the limit or just under it, and its noise often costs a little more than the policy does.
    if not binds or end - 2 * level.error[-1] <= 1.05 * limit:
        return None
    if end >= 0.9 * highest - 2 * level.error[-1]:
        return (
            f"{name} never {fell}: it is {shown} against a {against}. Check that actions affect it, and "
            "that the observation shows what causes it."
        )
    if not finished:
        return None
    if (fall := -_late_change(level)) > 0.2 * (end - limit):
        return (
            f"{name} was still {falling} when the run ended: by {fall:.3g} in its last fifth, to {shown} against a "
            f"{against}. Raise total_steps."
        )
    grace = " Or try target.grace 0, which keeps the policy from settling on a costly way of doing the task."
    return (
        f"{name} stopped {falling} at {shown}, with exploration noise. The {against} may be out of reach, or the run "
        f"too short. {ease} cost_limit, or give it more total_steps.{grace * (lifted and not own.is_floor)}"
    )


def tail_notes(risk: Risk, limits: tuple[float, ...], measured: Tensor, errors: Tensor, finished: bool) -> list[str]:
    """For each limit on bad episodes that the recent ones clearly break: at the end, or before it by a factor of 3."""
    notes = []
    for index, (tail, own, value, error) in enumerate(
        zip(risk, requirements_of(limits), measured, errors, strict=True)
    ):
        if tail is None:
            continue
        judged = Requirement(tail.share) if tail.kind == "chance" else own
        if judged.mirrored(value) - 2 * error > (1.05 if finished else 3) * judged.ordinary_limit:
            start = f"{own.title(index, len(risk))}: in" if own.name or len(risk) > 1 else "In"
            notes.append(
                f"{start} training, the {own.measure(tail)} is {value:.3g}, against a limit of {judged.bound:g}. "
                "Raise total_steps, since only the bad episodes teach this limit. If that does not help, it may be "
                f"out of reach: {'ease cost_limit' if own.name else 'raise cost_limit or risk'}."
            )
    return notes


def _late_change(level: Level) -> float:
    """The change over the curve's last fifth, or 0 if that is within three standard errors."""
    earlier = -1 - len(level.mean) // 5
    change = float(level.mean[-1] - level.mean[earlier])
    return change if abs(change) > 3 * math.hypot(level.error[-1], level.error[earlier]) else 0.0


def diagnose(
    curve: Curve, limits: tuple[float, ...], progress: float, warm: bool, risk: Risk | None, kept: bool, lifted: bool
) -> list[str]:
    """A sentence or two for each failure that the curve shows. `limits` is empty for a learner that keeps none.

    Where the policy is known to have `kept` them, a higher cost in training was only that of its exploration.
    """
    if not curve.telling(progress):
        return []
    returns, *costs = curve.levels()
    stated = requirements_of(limits)
    firsts = [
        (own.mirrored(cost.mean[0]), own.ordinary_limit, cost.std[0]) for own, cost in zip(stated, costs, strict=False)
    ]
    began_over = any(mean > limit for mean, limit, _ in firsts)
    # Where the first policy often passed a limit on bad episodes, the best one may earn no more than it did.
    tails = zip(firsts, risk or (), strict=False)
    wary = any(tail and 0 < limit < mean + 2 * std for (mean, limit, std), tail in tails)
    notes = [return_note(returns, progress == 1, warm or wary, began_over)]
    for index, own in enumerate(stated):
        name = own.title(index, len(stated)) if own.name or len(stated) > 1 else "The cost"
        binds = not (kept or (risk and risk[index]))  # Under `risk`, the mean has no limit.
        notes.append(cost_note(name, costs[index], own, progress == 1, binds, warm, lifted))
    return [note for note in notes if note]
