"""One run of the suite: train from Python with the defaults, then judge the last policy on fresh episodes."""

from typing import Any

import lit_saferl
from benchmarks.outside.suite import TASKS
from benchmarks.training import Benchmark


def settings(case: dict[str, Any]) -> dict[str, Any]:
    task = TASKS[case["task"]]
    own = {"algorithm": case["algorithm"], "env": task.env, "cost_limit": task.limit, "total_steps": case["steps"]}
    return own | case["settings"]


def judge(case: dict[str, Any], algorithm: Any) -> dict[str, Any]:
    task = TASKS[case["task"]]
    report = lit_saferl.evaluate(algorithm.policy, task.env, task.episodes)
    figures = {
        "return": report.returns.mean(),
        "cost": report.costs.mean(),
        "cost_error": report.costs.std(ddof=1) / task.episodes**0.5,
        "total_cost": float(algorithm.episodes.total[algorithm.episodes.costs]),
    }
    rounded = {name: float(f"{value:.5g}") for name, value in figures.items()}
    return {**rounded, "seconds": round(algorithm.seconds), "notes": algorithm.notes()}


BENCHMARK = Benchmark(settings, judge)
