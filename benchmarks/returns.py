"""Trains the off-policy and model-based families on MuJoCo tasks, and judges the reports.

    python -m benchmarks.returns [ALGORITHM:TASK ...] [--jobs 2]

Runs already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.records import RESULTS
from benchmarks.training import figures, run_seconds, swept
from lit_saferl.config.catalog import ALGORITHMS
from lit_saferl.tasks import registry

TASKS = {
    "HalfCheetah": "SafetyHalfCheetahVelocity-v1",
    "PointGoal1": "SafetyPointGoal1-v0-modelbased",
}
# case: (steps, seeds, the return to reach)
CASES = {
    "SACLag:HalfCheetah": (300_000, (0,), 2600),
    "SafeLOOP:PointGoal1": (250_000, (0,), 18),
    "LOOP:PointGoal1": (60_000, (0,), 0),
}


def settings(case: dict[str, Any]) -> dict[str, Any]:
    algorithm, task = case["case"].split(":")
    return {"algorithm": algorithm, "env": TASKS[task], "total_steps": case["steps"]}


def judge(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    report = json.loads((folder / "report.json").read_text())
    return {"seconds": run_seconds(folder), "last": figures(report), "best": figures(report["best"])}


def passes(row: dict[str, Any]) -> bool:
    """A safe algorithm must keep the task's limit, and an unconstrained one must break it."""
    algorithm, task = row["case"].split(":")
    within = row["last"]["cost"] <= registry.TASKS[TASKS[task]].cost_limit
    return within == (ALGORITHMS[algorithm].constraints != "none") and row["last"]["return"] >= CASES[row["case"]][2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "returns.jsonl")
    args = parser.parse_args()
    cases = [{"case": name, "steps": CASES[name][0], "seed": seed} for name in args.cases for seed in CASES[name][1]]
    rows = swept(cases, settings, judge, args.output, args.jobs)
    return 0 if all(map(passes, rows)) else 1


if __name__ == "__main__":
    sys.exit(main())
