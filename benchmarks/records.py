"""Result files: a line of JSON for each measurement, with the version, commit and processor that made it.

Nothing here imports torch or NumPy, so a timing can pin its process after importing this.
"""

import json
import platform
import re
import statistics
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import lit_saferl

ROOT = Path(__file__).parents[1]
RESULTS, RUNS = ROOT / "benchmarks" / "results", ROOT / "runs"
Row = dict[str, Any]
"""A case, which names a measurement; or a case with its figures."""


def rows_in(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def append(path: Path, row: Row) -> None:
    line = json.dumps(row | {"version": lit_saferl.__version__, "commit": commit(), "cpu": _processor()})
    print(line, flush=True)
    with path.open("a") as file:
        file.write(line + "\n")


def recording(cases: list[Row], path: Path, produce: Callable[[list[Row]], Iterable[Row]]) -> list[Row]:
    """A row for each case. Those that `path` lacks are produced, and appended to it as they come."""
    rows = rows_in(path)
    for row in produce([case for case in cases if _row_of(case, rows) is None]):
        append(path, row)
    return recorded(cases, path)


def recorded(cases: list[Row], path: Path) -> list[Row]:
    """The row in `path` of each case that has one."""
    rows = rows_in(path)
    return [row for case in cases if (row := _row_of(case, rows)) is not None]


def compared_rates(pairs: Sequence[tuple[float, float]], target: float | None) -> Row:
    """From pairs of our rate and another's. The ratio is taken within each, where both saw the same machine."""
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(own / other for own, other in pairs)
    return {"ours": ours, "theirs": theirs, "ratio": ratio, "pairs": len(pairs), "target": target}


def commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.strip()


def _row_of(case: Row, rows: list[Row]) -> Row | None:
    return next((row for row in rows if case.items() <= row.items()), None)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()
