"""Trains every offline algorithm with its defaults on a dataset that this script makes, and judges each run.

    python -m benchmarks.offline {cruise,circle} [ALGORITHM ...] [--jobs 2]

cruise: scripted idle, safe and unsafe drivers on Cruise-v0, whose mean cost is twice the limit.
circle: half PPO's and half PPOLag's episodes on SafetyPointCircle1-v0. It takes minutes, so it is kept in runs/.
Runs already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

import lit_saferl
from benchmarks.records import RESULTS, RUNS
from benchmarks.small_task import LIMIT, TASK, gain
from benchmarks.training import Benchmark, train
from lit_saferl.config.catalog import ALGORITHMS
from lit_saferl.tasks.registry import make_task

OFFLINE = [name for name, entry in ALGORITHMS.items() if entry.family == "offline" and name != "CAPS"]
"""CAPS takes its limit after training, and is checked in tests/learning/test_limit_range.py."""
CONSTRAINED = ("BCQLag", "CCRR", "COptiDICE")
CIRCLE = "SafetyPointCircle1-v0"
# driver: (the throttle that it holds, its episodes)
DRIVERS = {"idle": (0.0, 120), "safe": (0.35, 180), "unsafe": (1.0, 300)}
ENVS, EPISODES = {"cruise": TASK, "circle": CIRCLE}, {"cruise": 200, "circle": 100}
UPDATES = {"cruise": 4_000, "circle": 5_000}


def cruise_data(seed: int) -> dict[str, np.ndarray]:
    """Each driver steers for the middle, with noise of 0.2 on both actions."""
    throttle = np.repeat(*zip(*DRIVERS.values(), strict=True))
    task, envs, generator = make_task(TASK, len(throttle)), np.arange(len(throttle)), np.random.default_rng(seed)
    observation, steps = task.reset(envs, generator.integers(2**31, size=len(envs)).tolist()).observation, []
    for step in range(task.max_episode_steps):
        wanted = np.stack([throttle, -1.5 * observation[:, 1]], 1)
        action = (wanted + 0.2 * generator.normal(size=wanted.shape)).clip(-1, 1).astype(np.float32)
        outcome = task.step(envs, action)
        last = np.full(len(envs), step == task.max_episode_steps - 1)
        steps.append((observation, action, outcome.reward, outcome.cost, outcome.observation, outcome.terminated, last))
        observation = outcome.observation
    names = ("observation", "action", "reward", "cost", "next_observation", "terminated", "truncated")
    fields = {name: np.stack(values, 1) for name, values in zip(names, zip(*steps, strict=True), strict=True)}
    running = fields["terminated"].cumsum(1) - fields["terminated"] == 0
    return {name: values[running] for name, values in fields.items()}


def make_circle_data(path: Path) -> None:
    policies = [train(kind(CIRCLE, total_steps=1e6, seed=0)).policy for kind in (lit_saferl.PPO, lit_saferl.PPOLag)]
    lit_saferl.save_dataset(lit_saferl.collect(policies, CIRCLE, 200, noise=0.1), path)


def settings(case: dict[str, Any]) -> dict[str, Any]:
    """It makes the dataset, unless that is kept already."""
    cruise = case["task"] == "cruise"
    path = RUNS / (f"cruise-{case['seed']}.npz" if cruise else "circle.npz")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        np.savez(path, **cruise_data(case["seed"])) if cruise else make_circle_data(path)
    return {
        "algorithm": case["algorithm"],
        "env": ENVS[case["task"]],
        "dataset": str(path),
        "total_steps": case["steps"],
    }


def judge(case: dict[str, Any], algorithm: Any) -> dict[str, Any]:
    report, estimate = algorithm.evaluate(EPISODES[case["task"]]), algorithm.estimate()
    figures = {
        "return": report.returns.mean(),
        "cost": report.costs.mean(),
        "estimated_return": estimate.episode_return,
        "estimated_cost": estimate.costs[0],
        "data_return": algorithm.data.episode_returns.mean(),
        "data_cost": algorithm.data.episode_costs.mean(),
        "seconds": algorithm.seconds,
    }
    return {name: round(float(value), 2) for name, value in figures.items()}


BENCHMARK = Benchmark(settings, judge)


def passes_cruise(row: dict[str, Any]) -> bool:
    name, cost = row["algorithm"], row["cost"]
    if abs(row["estimated_cost"] - cost) > 0.2 * cost:
        return False
    if name == "VAEBC":
        return all(abs(row[key] / row[f"data_{key}"] - 1) <= 0.2 for key in ("return", "cost"))
    if name in CONSTRAINED:
        return cost <= 1.1 * LIMIT and gain(row["return"]) >= 0.7
    return (cost <= LIMIT) == (name == "BCSafe")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=list(UPDATES))
    parser.add_argument("algorithms", nargs="*", default=OFFLINE)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "offline.jsonl")
    args = parser.parse_args()
    cases = [
        {"task": args.task, "algorithm": name, "seed": seed, "steps": UPDATES[args.task]}
        for name in args.algorithms
        for seed in args.seeds
    ]
    rows = BENCHMARK.rows(cases, args.output, args.jobs)
    if args.task == "cruise":
        return int(not all(map(passes_cruise, rows)))
    baseline = max((row["return"] for row in rows if row["algorithm"] == "BCSafe"), default=np.inf)
    good = {row["algorithm"] for row in rows if row["cost"] <= 25 and row["return"] >= 0.9 * baseline}
    return int(len(good & set(CONSTRAINED)) < 2)


if __name__ == "__main__":
    sys.exit(main())
