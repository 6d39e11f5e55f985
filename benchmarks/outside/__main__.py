"""Trains with the defaults alone on tasks that no preset covers, and judges each last policy on fresh episodes.

    python -m benchmarks.outside [GROUP ...] [--jobs 2] [--table]

Runs already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import os
from pathlib import Path

from benchmarks.outside.groups import GROUPS
from benchmarks.outside.runs import BENCHMARK
from benchmarks.outside.table import table
from benchmarks.training import RESULTS, recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"From: {', '.join(GROUPS)}.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "outside.jsonl")
    parser.add_argument("--table", action="store_true", help="Only print what is recorded.")
    args = parser.parse_args()
    if unknown := set(args.groups) - GROUPS.keys():
        parser.error(f"There is no group {', '.join(unknown)}. Choose from {', '.join(GROUPS)}.")
    if not args.table:
        BENCHMARK.rows([case for name in args.groups for case in GROUPS[name]], args.output, args.jobs)
    for name in args.groups:
        print(f"\n{name}\n\n{table(recorded(GROUPS[name], args.output))}")


if __name__ == "__main__":
    main()
