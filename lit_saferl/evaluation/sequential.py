"""Evaluation that goes on until it has a verdict, or reaches a cap."""

import time
from collections.abc import Callable
from dataclasses import replace

from lit_saferl import distributed
from lit_saferl.evaluation.report import Report, joined

FIRST_LOOK = 100
MOST_EPISODES = 5_000
MOST_STEPS = 1_000_000
MOST_SECONDS = 300


def planned_looks(most: int) -> list[int]:
    """The episode counts at which to stop if there is a verdict: `FIRST_LOOK`, its doublings, and `most`."""
    looks = [min(FIRST_LOOK, most)]
    while looks[-1] < most:
        looks.append(min(2 * looks[-1], most))
    return looks


def until_decided(run: Callable[[int, int], Report], max_episodes: int | None = None) -> Report:
    """Call `run(episodes, episodes so far)` for ever larger batches. Every process must call it.

    A given `max_episodes` is the only cap. Without it there are three: on episodes, on steps and on time.
    """
    looks, start = planned_looks(max_episodes or MOST_EPISODES), time.monotonic()
    report = run(looks[0], 0)
    if report.cost_limit is None:
        return report
    report = replace(report, looks=len(looks))
    for look in looks[1:]:
        if report.verdict != "undecided":
            return report
        done, total, cap = report.episodes, look, ""
        if max_episodes is None:
            seconds = max(distributed.gather(time.monotonic() - start))
            affordable = {
                f"{MOST_STEPS:,} steps": MOST_STEPS / report.lengths.mean(),
                f"{MOST_SECONDS} seconds": done * MOST_SECONDS / max(seconds, 1e-9),
            }
            cap = min(affordable, key=affordable.__getitem__)
            total = int(min(look, affordable[cap]))
        if total > done:
            report = joined(report, run(total - done, done))
        if total < look:
            return _noting_cap(report, cap)
    return _noting_cap(report, f"{looks[-1]:,} episodes")


def _noting_cap(report: Report, cap: str) -> Report:
    if report.verdict != "undecided":
        return report
    note = f"Evaluation stopped at its cap of {cap}. Give max_episodes or episodes to run more."
    return replace(report, notes=(*report.notes, note))
