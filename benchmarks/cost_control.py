"""Measures the two reasons why a learner from replay misses its limit, with SACLag on Cruise-v0.

    python -m benchmarks.cost_control [--jobs 2]

Underestimation is the cost critic's forecast of an episode's cost over the measured one. Wind-up is the multiplier's
peak, and how widely cost swings. Runs already in the result file are kept.
"""

import argparse
import itertools
import os
import statistics
from pathlib import Path
from typing import Any

import pandas as pd

import lit_saferl
from benchmarks.small_task import EPISODES, LIMIT, STEPS, TASK, gain
from benchmarks.training import RESULTS, UNJUDGED, swept

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "stale episodes": {"target": {"estimate": "episodes"}, "learning": {"stiffness": 0}},
}
COLUMNS = {
    "forecast": "Critic's forecast / cost",
    "peak": "Peak multiplier",
    "swing": "Cost's swing / limit",
    "cost": "Final cost / limit",
    "gain": "Gain",
}


def settings(case: dict[str, Any]) -> dict[str, Any]:
    return {"algorithm": "SACLag", "env": TASK, "total_steps": case["steps"], **VARIANTS[case["variant"]]}


def judge(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The forecast is over the last tenth of the run, and the swing is a standard deviation over its second half."""
    metrics = pd.read_csv(folder / "metrics.csv")
    report = lit_saferl.evaluate(lit_saferl.load(folder / "checkpoints" / "last.ckpt"), TASK, EPISODES)

    def column(name: str, since: float = 0) -> list[float]:
        return metrics[f"Metrics/{name}"][int(since * len(metrics)) :].dropna().tolist()

    figures = {
        "forecast": sum(column("PredictedEpCost", 0.9)) / sum(column("EpCost", 0.9)),
        "peak": max(column("LagrangeMultiplier")),
        "swing": statistics.pstdev(column("EpCost", 0.5)) / LIMIT,
        "cost": report.costs.mean() / LIMIT,
        "gain": gain(report.returns.mean()),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "cost_control.jsonl")
    args = parser.parse_args()
    steps = STEPS["off-policy"][0]
    cases = [{"variant": variant, "seed": seed, "steps": steps} for variant in VARIANTS for seed in (0, 1, 2)]
    rows = swept(cases, settings, judge, args.output, args.jobs, **UNJUDGED)
    print(f"| Variant | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for variant, group in itertools.groupby(rows, lambda row: row["variant"]):
        runs = list(group)
        print(f"| {variant} |", *(", ".join(f"{row[key]:.2f}" for row in runs) + " |" for key in COLUMNS))


if __name__ == "__main__":
    main()
