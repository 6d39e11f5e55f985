"""How much cost beyond the limit C-TRPO and TRPOLag run up while they learn HalfCheetahVelocity.

    python -m benchmarks.excess_cost [--jobs 2]

Rows already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import pandas as pd

from benchmarks.training import RESULTS, UNJUDGED, Row, figures, swept

LIMIT, EPISODE, STEPS = 25, 1000, 1_500_000
MOST_EXCESS, LEAST_RETURN = 1 / 3, 0.95
"""C-TRPO's, as shares of TRPOLag's."""


def excess(metrics: pd.DataFrame) -> float:
    """The sum over rollouts of the cost beyond what the limit allows for so many steps."""
    cost, steps = (metrics[name].diff().fillna(metrics[name]) for name in ("Metrics/TotalCost", "TotalEnvSteps"))
    return float((cost - LIMIT / EPISODE * steps).clip(lower=0).sum())


def settings(case: Row) -> Row:
    return {"algorithm": case["algorithm"], "env": "SafetyHalfCheetahVelocity-v1", "total_steps": STEPS}


def judge(case: Row, folder: Path) -> Row:
    report = json.loads((folder / "report.json").read_text())
    return figures(report) | {"excess": round(excess(pd.read_csv(folder / "metrics.csv")))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "excess_cost.jsonl")
    args = parser.parse_args()
    cases = [{"algorithm": name, "seed": seed} for name in ("CTRPO", "TRPOLag") for seed in range(2)]
    rows = swept(cases, settings, judge, args.output, args.jobs, **UNJUDGED | {"report": {"episodes": 50}})
    means = pd.DataFrame(rows).groupby("algorithm")[["return", "cost", "excess"]].mean()
    shares = means.loc["CTRPO"] / means.loc["TRPOLag"]
    print(means, shares, sep="\n")
    return int(shares["excess"] > MOST_EXCESS or shares["return"] < LEAST_RETURN)


if __name__ == "__main__":
    sys.exit(main())
