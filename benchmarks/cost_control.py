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

import lightning

import lit_saferl
from benchmarks.small_task import EPISODES, LIMIT, STEPS, TASK, gain
from benchmarks.training import RESULTS, sweep, train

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


class Rows(lightning.Callback):
    def __init__(self) -> None:
        self.rows: list[dict[str, float]] = []

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self.rows.append(algorithm.metrics)

    def column(self, name: str, since: float = 0) -> list[float]:
        return [row[f"Metrics/{name}"] for row in self.rows[int(since * len(self.rows)) :]]


def measure(case: dict[str, Any]) -> dict[str, Any]:
    """The forecast is over the last tenth of the run, and the swing is a standard deviation over its second half."""
    seen, settings = Rows(), VARIANTS[case["variant"]]
    algorithm = train(lit_saferl.SACLag(TASK, total_steps=case["steps"], seed=case["seed"], **settings), [seen])
    report = lit_saferl.evaluate(algorithm.policy, TASK, EPISODES)
    figures = {
        "forecast": sum(seen.column("PredictedEpCost", 0.9)) / sum(seen.column("EpCost", 0.9)),
        "peak": max(seen.column("LagrangeMultiplier")),
        "swing": statistics.pstdev(seen.column("EpCost", 0.5)) / LIMIT,
        "cost": report.costs.mean() / LIMIT,
        "gain": gain(report.returns.mean()),
    }
    return {**case, **{name: round(float(value), 3) for name, value in figures.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "cost_control.jsonl")
    args = parser.parse_args()
    steps = STEPS["off-policy"][0]
    cases = [{"variant": variant, "seed": seed, "steps": steps} for variant in VARIANTS for seed in (0, 1, 2)]
    print(f"| Variant | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for variant, group in itertools.groupby(sweep(measure, cases, args.output, args.jobs), lambda row: row["variant"]):
        runs = list(group)
        print(f"| {variant} |", *(", ".join(f"{row[key]:.2f}" for row in runs) + " |" for key in COLUMNS))


if __name__ == "__main__":
    main()
