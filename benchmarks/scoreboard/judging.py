"""The scoreboard's targets, against the rows measured."""

import math
import statistics
from typing import NamedTuple

from benchmarks.records import Row
from benchmarks.scoreboard.cells import CELLS, HOPPER_GOAL, KEPT_SHARE, MOST_STEPS, RELEASED, Cell


class Result(NamedTuple):
    """A cell, with the rows of those of its seeds that have run."""

    cell: Cell
    rows: list[Row]

    def mean(self, policy: str, figure: str) -> float:
        return statistics.fmean(row[policy][figure] for row in self.rows)

    def within(self, policy: str) -> bool:
        return self.mean(policy, "cost") <= self.cell.limit

    def reaches(self, goal: float) -> bool:
        return self.within("last") and self.mean("last", "return") >= goal


def results_of(rows: list[Row]) -> list[Result]:
    """Each cell, with the latest row of each of its seeds."""
    latest = {(row["cell"], row["seed"]): row for row in rows}
    return [Result(cell, [row for (name, _), row in sorted(latest.items()) if name == cell.name]) for cell in CELLS]


def shortfalls(results: list[Result]) -> list[str]:
    """A sentence for each target that is missed, or not yet measured."""
    missing = [f"{cell.name} ({cell.seeds - len(rows)})" for cell, rows in results if len(rows) < cell.seeds]
    found = [f"Not yet run, with the number of seeds: {', '.join(missing)}."] if missing else []
    measured = [result for result in results if result.rows]
    for result in measured:
        cell, name = result.cell, f"{result.cell.algorithm} on {result.cell.task}"
        if any(row["steps"] > MOST_STEPS for row in result.rows):
            found.append(f"{name} took more than {MOST_STEPS:,} steps.")
        found += [f"{name} is over the limit at `{each}`." for each in ("last", "best") if not result.within(each)]
        if result.mean("last", "return") < KEPT_SHARE * (former := RELEASED.get(cell.name, -math.inf)):
            found.append(f"{name} earns under {KEPT_SHARE:.0%} of an earlier release's {former:.4g}.")
        if cell.goal is not None and not result.reaches(cell.goal):
            found.append(f"{name} does not reach a return of {cell.goal:.4g} within the limit.")
    hoppers = [result for result in measured if result.cell.task == "Hopper"]
    if hoppers and not any(result.reaches(HOPPER_GOAL) for result in hoppers):
        found.append(f"No algorithm reaches a return of {HOPPER_GOAL} on Hopper within the limit.")
    return found
