"""The summary table: a row for each group of runs, as text or CSV."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lit_saferl.formatting import cost_name, number, text_table
from lit_saferl.runs.plotting.groups import Group, Task
from lit_saferl.runs.plotting.runs import SOURCE_NAMES, TIME, Outcome


def outcomes(group: Group, episodes: str | None) -> list[Outcome]:
    return [found for run in group.runs if (found := run.outcome(episodes))]


def sources(found: Sequence[Outcome]) -> str:
    return ", ".join(words for source, words in SOURCE_NAMES.items() if any(each.source == source for each in found))


def _summary(group: Group, num_costs: int, episodes: str | None) -> dict[str, Any]:
    """The CSV's columns. Each limit is a pair here: the lowest and the highest of the runs' latest ones."""
    found, steps = outcomes(group, episodes), [int(run.steps[-1]) for run in group.runs]
    returns = pd.Series([each.episode_return for each in found], dtype=float)
    costs = pd.DataFrame([each.costs for each in found], dtype=float).reindex(columns=range(num_costs))
    limits = pd.DataFrame([each.limits for each in found], dtype=float).reindex(columns=range(num_costs))
    row: dict[str, Any] = {"runs": len(steps), "min_steps": min(steps), "max_steps": max(steps)}
    row["seconds"] = pd.Series([run.column(TIME)[-1] for run in group.runs]).mean()
    row |= {"return": returns.mean(), "return_std": returns.std()}
    for cost in range(num_costs):
        end = f"_{cost}" * (num_costs > 1)
        row |= {f"cost{end}": costs[cost].mean(), f"cost{end}_std": costs[cost].std()}
        row[f"limit{end}"] = limits[cost].min(), limits[cost].max()
    # The tolerance is for the rounding of float32 costs, as in a report's verdict.
    within = sum(np.less_equal(each.costs, np.multiply(each.limits, 1 + 1e-6)).all() for each in found)
    return row | {"within_limit": within if limits.notna().to_numpy().any() else None, "source": sources(found)}


def as_text(tasks: Sequence[Task], episodes: str | None) -> str:
    blocks = []
    for task in tasks:
        costs = task.num_costs
        names = [each for cost in range(costs) for each in (cost_name(cost, costs), "Limit")]
        steps = "Updates" if task.offline else "Steps"
        table = [[task.title, "Runs", steps, "Time", "Return", *names, "Within limit", "From"]]
        for group in task.groups:
            row = _summary(group, costs, episodes)
            cells = [f"  {group.label}", str(row["runs"]), _range(row["min_steps"], row["max_steps"])]
            cells += [_clock(row["seconds"]), _with_std(row, "return")]
            for end in (f"_{cost}" * (costs > 1) for cost in range(costs)):
                cells += [_with_std(row, f"cost{end}"), _range(*row[f"limit{end}"])]
            within = "-" if row["within_limit"] is None else f"{row['within_limit']} of {row['runs']}"
            table.append([*cells, within, row["source"] or "-"])
        blocks.append(text_table(table))
    return "\n\n".join([*blocks, "Return and cost are per episode: the mean over runs ± their standard deviation."])


def as_csv(tasks: Sequence[Task], episodes: str | None) -> str:
    costs = max(task.num_costs for task in tasks)
    table = pd.DataFrame(
        {"task": _not_a_formula(task.name), "algorithm": _not_a_formula(group.label)} | _summary(group, costs, episodes)
        for task in tasks
        for group in task.groups
    )
    for name in table.filter(regex="^limit"):
        table[name] = [low if low == high else math.nan for low, high in table[name]]
    return table.astype({"within_limit": "Int64"}).to_csv(index=False, lineterminator="\n")


def _not_a_formula(cell: str) -> str:
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _with_std(row: dict[str, Any], name: str) -> str:
    std = row[f"{name}_std"]
    return number(row[name], ",") + ("" if math.isnan(std) else f" ± {number(float(f'{std:.2g}'), ',')}")


def _range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(number(end, ",") for end in (low, high)))


def _clock(seconds: float) -> str:
    return "-" if math.isnan(seconds) else f"{(whole := round(seconds)) // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
