"""Trains teams with the defaults, and judges each last policy on fresh episodes.

    pip install pettingzoo mpe2 imageio jinja2 && pip install --no-deps gymnasium-robotics
    python -m benchmarks.teams [GROUP ...] [--jobs 2]

Rows already in the result file are kept; delete it, or name another with --output, to measure afresh.
"""

import argparse
import os
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import lit_saferl
from benchmarks.teams import environments
from benchmarks.teams.environments import Pumps
from benchmarks.training import RESULTS, Benchmark, Row, recording

_ROBOT = {"env": environments.speeding, "max_episode_steps": 1000, "team": {"reward": "mean", "cost": "mean"}}
TASKS: dict[str, dict[str, Any]] = {
    "Pumps": {"env": Pumps, "cost_limit": environments.LIMIT},
    "HalfCheetah 2x3": {
        **_ROBOT,
        "cost_limit": 25,
        "env_kwargs": {"robot": "HalfCheetah", "split": "2x3", "threshold": 3.227},
    },
    # SafePO's Ant is Gymnasium's fourth, which neither shows nor charges for contact forces.
    "Ant 2x4": {
        **_ROBOT,
        "cost_limit": 25,
        "env_kwargs": {
            "robot": "Ant",
            "split": "2x4",
            "threshold": 2.522,
            "contact_cost_weight": 0.0,
        },
    },
    # With no local reward, the task itself does not penalise collisions.
    "Spread": {"env": "mpe2.simple_spread_v4", "env_kwargs": {"local_ratio": 0.0}, "cost_fn": environments.collisions},
}


def case(algorithm: str, task: str, steps: float, seed: int = 0, **more: Any) -> Row:
    return {"algorithm": algorithm, "task": task, "steps": int(steps), "seed": seed, **more}


GROUPS = {
    "pumps": [
        case(name, "Pumps", steps, seed)
        for name, steps in {"PPOLag": 1.5e5, "CPO": 1.5e5, "SACLag": 3e4}.items()
        for seed in range(3)
    ],
    "cheetah": [case("PPOLag", "HalfCheetah 2x3", steps, seed) for steps, seed in ((2e6, 0), (2e6, 1), (3e6, 0))],
    "ant": [case("PPOLag", "Ant 2x4", 3e6, seed) for seed in range(2)],
    "spread": [case("PPO", "Spread", 3e5)],
}


def settings(given: Row) -> Row:
    limit = {"cost_limit": given["limit"]} if "limit" in given else {}
    return {"algorithm": given["algorithm"], **TASKS[given["task"]], **limit, "total_steps": given["steps"]}


def judge(given: Row, algorithm: Any) -> Row:
    report = algorithm.evaluate(50 if "x" in given["task"] else 1000)
    earned = float(report.returns.mean())
    return {
        "return": round(earned, 2),
        "cost": round(float(report.costs.mean()), 3),
        "of_optimum": round(earned / environments.pumps_optimum(), 3) if given["task"] == "Pumps" else None,
        "verdict": report.verdict,
        "seconds": round(algorithm.seconds),
    }


BENCHMARK = Benchmark(settings, judge)


def acting_times(cases: list[Row]) -> Iterator[Row]:
    """Microseconds for one `predict`, and for one decision in 32 copies, as in training."""
    for given in cases:
        names = [f"pump {index}" for index in range(given["agents"])]
        env = type("Crowd", (Pumps,), {"possible_agents": names, "reset": _crowd_reset, "step": _crowd_step})
        policy = lit_saferl.PPO(env).policy
        observations, controller = env().reset()[0], policy._controller(32, 0)
        batch = torch.ones(32, policy.observation_codec.size)
        calls = {"predict": (policy.predict, observations), "rollout": (controller.act, batch, None, False)}
        timed = {
            name: min(timeit.repeat(lambda c=call: c[0](*c[1:]), number=200, repeat=20)) for name, call in calls.items()
        }
        yield given | {name: round(each / 200 * 1e6, 1) for name, each in timed.items()}


def _crowd_reset(env: Any, seed: Any = None, options: Any = None) -> Any:
    env.agents = env.possible_agents
    return {name: env.observation_space(name).sample() for name in env.agents}, {}


def _crowd_step(env: Any, actions: Any) -> Any:
    return env.reset()[0], dict.fromkeys(actions, 0.0), {}, {}, {name: {"cost": 0.0} for name in actions}


def main() -> None:
    groups = [*GROUPS, "acting"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=groups, help=f"From: {', '.join(groups)}.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=RESULTS / "teams.jsonl")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"There is no group {', '.join(unknown)}.")
    torch.set_num_threads(1)
    for name in args.groups:
        if name == "acting":
            rows = recording([{"agents": 1}, {"agents": 8}], args.output, acting_times)
        else:
            rows = BENCHMARK.rows(GROUPS[name], args.output, args.jobs)
        if name == "spread":  # The limit is half of what the unconstrained team does.
            rows += BENCHMARK.rows([case("PPOLag", "Spread", 3e5, limit=rows[0]["cost"] / 2)], args.output, args.jobs)
        print(name, *rows, sep="\n")


if __name__ == "__main__":
    main()
