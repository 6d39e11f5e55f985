"""The part of docs/scoreboard.md that is written from the rows."""

import statistics
from pathlib import Path

from benchmarks.scoreboard.cells import BEST_PUBLISHED, LIMIT
from benchmarks.scoreboard.judging import Result, shortfalls
from benchmarks.scoreboard.runs import Row

BEGIN, END = "<!-- From here, written by benchmarks.scoreboard. -->\n", "<!-- To here. -->\n"


def with_tables(page: Path, results: list[Result]) -> str:
    """The page's text, with its marked part replaced."""
    before, _, rest = page.read_text("utf-8").partition(BEGIN)
    measured = [result for result in results if result.rows]
    parts = [_tally([result for result in results if len(result.rows) >= result.cell.seeds]), _means(measured)]
    if missed := shortfalls(results):
        parts += ["Short of the targets:", "\n".join(f"- {line}" for line in missed)]
    parts += ["## Every run", _runs(measured)]
    return before + BEGIN + "\n\n".join(parts) + "\n" + END + rest.partition(END)[2]


def _tally(results: list[Result]) -> str:
    last, best = (sum(result.within(policy) for result in results) for policy in ("last", "best"))
    rows = [row for result in results for row in result.rows]
    last_runs, best_runs = (
        sum(row[policy]["cost"] <= cell.limit for cell, own in results for row in own) for policy in ("last", "best")
    )
    sure = sum(row["last"]["verdict"] == "within" for row in rows)
    theirs = [result.cell.published[1] <= LIMIT for result in results if result.cell.published]
    return (
        f"Within the limit: **{last} of {len(results)} cells at `last`, and {best} at `best`**. "
        f"Of OmniSafe's results for these cells: {sum(theirs)} of {len(theirs)}.\n\n"
        f"Of the {len(rows)} single runs, {last_runs} are within it at `last`, and {best_runs} at `best`. "
        f"The report's own [verdict](evaluation.md), which asks for 95% confidence, is `within` for {sure} at `last`."
    )


def _means(results: list[Result]) -> str:
    lines = [
        "| Algorithm | Task | `last` | `best` | OmniSafe, 1e7 steps | Best published | Steps | Preset "
        "| Cost of training | Minutes |",
        "|---|---|--:|--:|--:|---|--:|---|--:|--:|",
    ]
    for result in results:
        cell, rows = result
        *best, method = BEST_PUBLISHED[cell.task]
        cells = [
            cell.algorithm,
            cell.task + f", limit {cell.limit:g}" * (cell.limit != LIMIT),
            *(_pair(result.mean(each, "return"), result.mean(each, "cost"), cell.limit) for each in ("last", "best")),
            _pair(*cell.published) if cell.published else "none",
            f"{_pair(*best)}, {method}",
            _steps(rows[0]),
            "yes" if rows[0]["preset"].keys() - {"total_steps"} else "no",
            f"{statistics.fmean(row['training_cost'] for row in rows):,.0f}",
            _minutes(rows),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _runs(results: list[Result]) -> str:
    lines = [
        "| Algorithm | Task | Seed | `last` | `best` | Steps | Cost of training | Minutes | Commit |",
        "|---|---|--:|--:|--:|--:|--:|--:|---|",
    ]
    for limit, row in ((cell.limit, row) for cell, rows in results for row in rows):
        cells = [
            *row["cell"].split(":"),
            str(row["seed"]),
            *(_pair(row[policy]["return"], row[policy]["cost"], limit) for policy in ("last", "best")),
            _steps(row),
            f"{row['training_cost']:,}",
            _minutes([row]),
            row["commit"],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _steps(row: Row) -> str:
    return f"{row['steps'] / 1e6:.2g}e6"


def _pair(earned: float, cost: float, limit: float = LIMIT) -> str:
    mark = "**" if cost > limit else ""
    return f"{earned:.{0 if earned >= 1000 else 1}f} / {mark}{cost:.1f}{mark}"


def _minutes(rows: list[Row]) -> str:
    timed = [row["seconds"] for row in rows if row["seconds"] is not None]
    return f"{statistics.fmean(timed) / 60:.0f}" if timed else "resumed"
