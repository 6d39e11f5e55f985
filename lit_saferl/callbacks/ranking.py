"""Which of two evaluated policies is the better.

Candidates are ranked on their own episodes alone. Allowing for the costliest episode of training, as a report's
verdict does, would leave only the most cautious policies within the limit on so few episodes.
"""

import numpy as np

from lit_saferl.evaluation import Report
from lit_saferl.evaluation.ceiling import RARE, exceeds, sample_ceiling, with_rounding
from lit_saferl.evaluation.intervals import betting_rejects, student_interval, unseen_share

MIN_EPISODES_TO_RANK = 100
"""So many episodes miss a burst that comes in 5% of them for one candidate in 170."""


def rank(report: Report, constrained: bool, enough: int = MIN_EPISODES_TO_RANK) -> tuple[float, ...]:
    """Higher is better: first being within every limit on `enough` episodes, then the return.

    Policies that are not shown to be within go by how far their mean cost is over, then its upper bound.
    """
    earned = _earned(report)
    if not constrained or shown_within(report, enough):
        return 1.0, earned
    excesses = np.zeros(2)
    for costs, limit in _constraints(report):
        # Room for a burst keeps a few lucky episodes from outranking a policy that has been tested well.
        high = student_interval(costs)[1] + unseen_share(len(costs)) * limit / RARE
        excesses += (np.array([costs.mean(), high]) - limit).clip(min=0) / (limit or 1)
    return 0.0, *(-excesses).tolist(), earned


def shown_within(report: Report, enough: int) -> bool:
    return all(len(costs) >= enough and _within(costs, limit) for costs, limit in _constraints(report))


def could_win(report: Report, best: Report | None, most: int, patient: bool = False) -> bool:
    """Whether a policy could become the best, and needs more episodes, up to `most` in all, to settle it.

    Against a best that is within the limit, episodes like those so far must be able to prove it, unless `patient`.
    """
    enough = min(MIN_EPISODES_TO_RANK, most)
    if report.episodes >= most or (shown_within(report, enough) and not _may_hide_crashes(report)):
        return False
    constraints = _constraints(report)
    plausible = not any(exceeds(_optimistic_mean(costs, enough), limit) for costs, limit in constraints)
    if best is None or not shown_within(best, enough):
        return plausible
    if _earned(report) <= _earned(best):
        return False
    return plausible if patient else all(_within(np.resize(costs, most), limit) for costs, limit in constraints)


def _earned(report: Report) -> float:
    return float(report.returns[report.distinct].mean())


def _constraints(report: Report) -> list[tuple[np.ndarray, float]]:
    return [(values, limit) for values, limit, _ in report.judged() if limit is not None]


def _within(costs: np.ndarray, limit: float) -> bool:
    """By a confidence sequence, which stays valid though the evaluation stops as soon as this is true."""
    if exceeds(costs.mean(), limit):
        return False
    return not costs.any() or bool(betting_rejects(costs, with_rounding(limit), sample_ceiling(costs, limit).cost))


def _may_hide_crashes(report: Report) -> bool:
    """Whether costly episodes are too rare to show their size, and ones like training's worst could break a limit."""
    return any(
        not betting_rejects(costs, limit, max(known.largest_training_cost, costs.max()))
        for costs, limit, known in report.judged()
        if limit and known.largest_training_cost is not None and (costs > 0).mean() < RARE
    )


def _optimistic_mean(costs: np.ndarray, enough: int) -> float:
    """A standard error below the mean while episodes are few, so that one early burst does not rule a policy out."""
    doubt = costs.std(ddof=1) / np.sqrt(len(costs)) if 1 < len(costs) < enough else 0.0
    return float(costs.mean() - doubt)
