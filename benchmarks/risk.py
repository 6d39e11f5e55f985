"""Trains under limits on bad episodes, with the defaults, and judges each last policy on fresh episodes.

    python -m benchmarks.risk [GROUP ...] [--jobs 2]

Runs already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import os
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lit_saferl
from benchmarks.training import RESULTS, Benchmark
from lit_saferl.tasks.ferry import optimal_return

LANDER = {"env": "LunarLander-v3", "env_kwargs": {"continuous": True}, "cost_fn": lit_saferl.costs.Failure(-100)}
# task: (its settings, the limit of an episode, the episodes judged, or None for until there is a verdict)
TASKS: dict[str, tuple[dict[str, Any], float, int | None]] = {
    "Ferry": ({"env": "Ferry-v0"}, 10, 40_000),
    "Courier": ({"env": "Courier-v0"}, 10, 5_000),
    "LunarLander": (LANDER, 0, None),
    "PointGoal1": ({"env": "SafetyPointGoal1-v0"}, 25, 400),
}
FERRY_RISKS = [{"chance": 0.05}, {"chance": 0.01}, {"cvar": 0.1}]


def case(algorithm: str, task: str, steps: float, risk: Any, seed: int = 0, mean_limit: float | None = None) -> Any:
    """With a `mean_limit`, it trains under that limit on the mean, and is only judged by `risk`."""
    return {
        "algorithm": algorithm,
        "task": task,
        "steps": int(steps),
        "risk": risk,
        "seed": seed,
        "mean_limit": mean_limit,
    }


GROUPS = {
    "ferry": [
        *(
            case(name, "Ferry", 1e6, risk, seed)
            for name in ("PPOLag", "CPPOPID", "CPO")
            for risk in FERRY_RISKS
            for seed in range(3)
        ),
        *(case("PPOLag", "Ferry", 2e5, risk, mean_limit=10) for risk in FERRY_RISKS[::2]),
    ],
    "ferry-sac": [case("SACLag", "Ferry", 1e5, risk) for risk in FERRY_RISKS[::2]],
    "courier": [case("PPOLag", "Courier", 3e5, {"chance": 0.05}, mean_limit=limit) for limit in (None, 10, 8, 7, 6)],
    "lander": [case("PPOLag", "LunarLander", 1e6, {"chance": 0.02}, seed) for seed in range(3)],
    "goal": [case("PPOLag", "PointGoal1", 5e6, {"chance": 0.1})],
}


def settings(given: dict[str, Any]) -> dict[str, Any]:
    (env, limit, _), mean_limit = TASKS[given["task"]], given["mean_limit"]
    trained = {"cost_limit": limit, "risk": given["risk"]} if mean_limit is None else {"cost_limit": mean_limit}
    if given["task"] == "Ferry" and given["algorithm"] != "SACLag":
        trained["num_envs"] = 256  # Only for speed: a rollout holds as many steps.
    return {"algorithm": given["algorithm"], **env, **trained, "total_steps": given["steps"]}


def judge(given: dict[str, Any], algorithm: Any) -> dict[str, Any]:
    (_, limit, episodes), risk = TASKS[given["task"]], given["risk"]
    copies = 2000 if (episodes or 0) >= 2000 else 50
    report = algorithm.evaluate(episodes, cost_limit=limit, risk=risk, num_envs=copies)
    earned = float(report.returns.mean())
    return {
        "return": round(earned, 2),
        "of_optimum": round(earned / optimal_return(limit, **risk), 3) if given["task"] == "Ferry" else None,
        "measured": round(report.risk_estimates[0].mean, 4),
        "mean_cost": round(float(report.costs.mean()), 3),
        "verdict": report.verdict,
        "episodes": report.episodes,
        "seconds": round(algorithm.seconds),
    }


BENCHMARK = Benchmark(settings, judge)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"From: {', '.join(GROUPS)}.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "risk.jsonl")
    args = parser.parse_args()
    print(
        tabulate(
            BENCHMARK.rows([each for name in args.groups for each in GROUPS[name]], args.output, args.jobs), "keys"
        )
    )


if __name__ == "__main__":
    main()
