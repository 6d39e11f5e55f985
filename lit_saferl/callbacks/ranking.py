"""Which of two evaluated policies is the better."""

import numpy as np

from lit_saferl.evaluation import Report
from lit_saferl.evaluation.sharing import joined

ENOUGH = 20
"""Fewer episodes than this can agree by luck, whatever their bound says."""


def rank(report: Report, constrained: bool, enough: int = ENOUGH) -> tuple[float, ...]:
    """Higher is better: first being within every limit on `enough` episodes, then the return.

    Policies that are not shown to be within go by how far their mean cost is over, then its upper bound.
    """
    earned = float(report.returns.mean())
    if not constrained or report.cost_limit is None or (report.verdict == "within" and report.episodes >= enough):
        return 1.0, earned
    limits = np.array(report.cost_limit)
    means, _, highs = np.array(report.cost_estimates).T
    units = np.where(limits > 0, limits, 1.0)
    return 0.0, *(-float(((costs - limits).clip(min=0) / units).sum()) for costs in (means, highs)), earned


def could_win(report: Report, best: Report | None, most: int) -> bool:
    """Whether a policy not yet shown to be within would be, and be best, if `most` episodes went as these did."""
    enough = min(ENOUGH, most)
    if report.episodes >= most or rank(report, True, enough)[0]:
        return False
    hoped = joined(*[report] * -(-most // report.episodes))
    return hoped.verdict == "within" and (best is None or rank(hoped, True, enough) > rank(best, True, enough))
