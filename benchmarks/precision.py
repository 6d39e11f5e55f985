"""The small-task checks of one algorithm of each family, in bf16-mixed and in 64-true.

    python -m benchmarks.precision [--seeds 0 1 2] [--jobs 2]

Runs already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks import offline, small_task
from benchmarks.training import RESULTS, Benchmark
from lit_saferl.config.catalog import ALGORITHMS

ONLINE, OFFLINE = ("PPOLag", "SACLag", "CCEPETS"), "CCRR"


def _own(case: dict[str, Any]) -> Benchmark:
    return (offline if case["algorithm"] == OFFLINE else small_task).BENCHMARK


BENCHMARK = Benchmark(lambda case: _own(case).settings(case), lambda case, algorithm: _own(case).judge(case, algorithm))


def passes(row: dict[str, Any]) -> bool:
    return offline.passes_cruise(row) if row["algorithm"] == OFFLINE else small_task.passes(row)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "precision.jsonl")
    args = parser.parse_args()
    runs = [
        {"algorithm": name, "variant": "plain", "steps": small_task.STEPS[ALGORITHMS[name].family][0]}
        for name in ONLINE
    ]
    runs.append({"algorithm": OFFLINE, "task": "cruise", "steps": offline.UPDATES["cruise"]})
    cases = [
        {**run, "precision": precision, "seed": seed}
        for seed in args.seeds
        for run in runs
        for precision in ("bf16-mixed", "64-true")
    ]
    failed = [row for row in BENCHMARK.rows(cases, args.output, args.jobs) if not passes(row)]
    print(f"{len(cases) - len(failed)} of {len(cases)} runs pass.", *failed, sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
