"""One run of the suite: train from Python with the defaults, then judge the last policy on fresh episodes."""

import time
from typing import Any

import lit_saferl
from benchmarks.outside.suite import TASKS
from benchmarks.training import train


def measure(case: dict[str, Any]) -> dict[str, Any]:
    task, start = TASKS[case["task"]], time.process_time()
    kind = getattr(lit_saferl, case["algorithm"])
    algorithm = kind(task.env, cost_limit=task.limit, total_steps=case["steps"], seed=case["seed"], **case["settings"])
    train(algorithm)
    seconds = time.process_time() - start
    report = lit_saferl.evaluate(algorithm.policy, task.env, task.episodes)
    figures = {
        "return": report.returns.mean(),
        "cost": report.costs.mean(),
        "cost_error": report.costs.std(ddof=1) / task.episodes**0.5,
        "total_cost": algorithm.metrics["Metrics/TotalCost"],
    }
    rounded = {name: float(f"{value:.5g}") for name, value in figures.items()}
    return {**case, **rounded, "seconds": round(seconds), "notes": algorithm.notes()}
