"""The suite's results as a Markdown table, with a line for each algorithm and task."""

import itertools
import statistics
from typing import Any

from benchmarks.outside.suite import TASKS, keeps_limit, passes, score

HEADER = "| Algorithm | Task | Steps | Limit | Return / cost, by seed | Kept the limit | Passed | Cost in training |"


def table(rows: list[dict[str, Any]]) -> str:
    lines = [HEADER, "|---|---|--:|--:|---|--:|--:|--:|"]
    for (algorithm, task), group in itertools.groupby(rows, lambda row: (row["algorithm"], row["task"])):
        runs = list(group)
        cells = [
            algorithm,
            task,
            f"{runs[0]['steps']:,}",
            f"{TASKS[task].limit:g}",
            "; ".join(f"{row['return']:.4g} / {row['cost']:.3g}" for row in runs),
            f"{sum(map(keeps_limit, runs))} of {len(runs)}",
            "" if score(runs[0]) is None else f"{sum(map(passes, runs))} of {len(runs)}",
            f"{statistics.mean(row['total_cost'] for row in runs):,.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
