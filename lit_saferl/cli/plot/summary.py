"""Where the runs stand: a row for each group, as text or CSV."""

import csv
import io
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lit_saferl.cli.plot.groups import Group, Task
from lit_saferl.cli.plot.runs import TIME, Outcome, Run
from lit_saferl.cli.plot.wording import SOURCES, cost_name, number


class Spread(NamedTuple):
    """Over runs. Both are NaN with no values, and the standard deviation is with one."""

    mean: float
    deviation: float

    def __str__(self) -> str:
        return number(self.mean) + (
            "" if math.isnan(self.deviation) else f" ± {number(float(f'{self.deviation:.2g}'))}"
        )


class Row(NamedTuple):
    label: str
    runs: int
    steps: list[float]
    seconds: float
    episode_return: Spread
    costs: list[Spread]
    limits: list[list[float]]
    """For each cost, the runs' latest limits."""
    within: int | None
    """How many runs' mean costs are all within their limits; None where no run has a limit."""
    sources: str


def outcome(run: Run, episodes: str | None) -> Outcome | None:
    """By default, the best evidence that there is on the run's latest policy."""
    if episodes == "training":
        return run.latest("training")
    found = run.report or run.latest("evaluation")
    return found if episodes else found or run.latest("training") or run.latest("estimate")


def outcomes(group: Group, episodes: str | None) -> list[Outcome]:
    return [found for run in group.runs if (found := outcome(run, episodes))]


def summarise(group: Group, num_costs: int, episodes: str | None) -> Row:
    found = outcomes(group, episodes)
    # The allowance is for the rounding of float32 steps, as in a report's verdict.
    kept = [np.less_equal(each.costs, np.multiply(each.limits, 1 + 1e-6)).all() for each in found]
    limits = [_known([each.limits[cost] for each in found if cost < len(each.limits)]) for cost in range(num_costs)]
    return Row(
        group.label,
        len(group.runs),
        [run.steps[-1] for run in group.runs],
        _spread([run.column(TIME)[-1] for run in group.runs]).mean,
        _spread([each.episode_return for each in found]),
        [_spread([each.costs[cost] for each in found if cost < len(each.costs)]) for cost in range(num_costs)],
        limits,
        int(sum(kept)) if any(limits) else None,
        sources(found),
    )


def sources(found: Sequence[Outcome]) -> str:
    return ", ".join(words for source, words in SOURCES.items() if any(each.source == source for each in found))


def as_text(tasks: Sequence[Task], episodes: str | None) -> str:
    blocks = []
    for task in tasks:
        costs = task.num_costs
        names = [each for cost in range(costs) for each in (cost_name(cost, costs), "Limit")]
        table = [[task.title, "Runs", "Updates" if task.offline else "Steps", "Time", "Return", *names]]
        table[0] += ["Within limit", "From"]
        for group in task.groups:
            row = summarise(group, costs, episodes)
            time = "-" if math.isnan(row.seconds) else _clock(round(row.seconds))
            cells = [each for pair in zip(map(str, row.costs), map(_span, row.limits), strict=True) for each in pair]
            within = "-" if row.within is None else f"{row.within} of {row.runs}"
            table.append([f"  {row.label}", str(row.runs), _span(row.steps), time, str(row.episode_return), *cells])
            table[-1] += [within, row.sources or "-"]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        blocks.append("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table))
    return "\n\n".join([*blocks, "Return and cost are per episode: the mean over runs ± their standard deviation."])


def as_csv(tasks: Sequence[Task], episodes: str | None) -> str:
    costs = max(task.num_costs for task in tasks)
    ends = [f"_{cost}" for cost in range(costs)] if costs > 1 else [""]
    names = [name for end in ends for name in (f"cost{end}", f"cost{end}_std", f"limit{end}")]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    first = ["task", "algorithm", "runs", "min_steps", "max_steps", "seconds", "return", "return_std"]
    writer.writerow([*first, *names, "within_limit", "source"])
    for task in tasks:
        for group in task.groups:
            row = summarise(group, costs, episodes)
            values = [row.seconds, *row.episode_return]
            for spread, limits in zip(row.costs, row.limits, strict=True):
                values += [*spread, limits[0] if len(set(limits)) == 1 else math.nan]
            counts = [row.runs, int(min(row.steps)), int(max(row.steps))]
            cells = ["" if math.isnan(value) else float(value) for value in values]
            writer.writerow([_as_text(task.name), _as_text(row.label), *counts, *cells, row.within, row.sources])
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would take some names for formulas."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _known(values: Sequence[float]) -> list[float]:
    return [float(value) for value in values if math.isfinite(value)]


def _spread(values: Sequence[float]) -> Spread:
    known = _known(values)
    return Spread(
        statistics.mean(known) if known else math.nan, statistics.stdev(known) if len(known) > 1 else math.nan
    )


def _span(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(number(end(values, default=math.nan)) for end in (min, max)))


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
