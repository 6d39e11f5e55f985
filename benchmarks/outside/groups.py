"""The runs of the suite, in the groups that its tables show."""

from collections.abc import Iterable
from typing import Any

from benchmarks.outside.suite import BUILT_IN, HELD_OUT, SCORED, TASKS


def cases(
    algorithm: str, tasks: Iterable[str], seeds: Iterable[int] = (0,), steps: int | None = None, **settings: Any
) -> list[dict[str, Any]]:
    return [
        {"algorithm": algorithm, "task": task, "steps": steps or TASKS[task].steps, "seed": seed, "settings": settings}
        for task in tasks
        for seed in seeds
    ]


def selected(group: list[dict[str, Any]], tasks: list[str], seeds: list[int] | None) -> list[dict[str, Any]]:
    """A group's runs on `tasks`, on `seeds` if there are any."""
    kept = [case for case in group if case["task"] in tasks]
    return kept if seeds is None else [case | {"seed": seed} for case in kept if case["seed"] == 0 for seed in seeds]


GROUPS = {
    "scored": cases("PPOLag", SCORED, range(3)),
    "built-in": cases("PPOLag", BUILT_IN, range(2)),
    "off-policy": [
        *cases("SACLag", ["Pendulum"], range(2), 100_000),
        *cases("SACLag", ["LunarLander"], range(2), 300_000),
    ],
    "algorithms": [*cases("CPPOPID", SCORED), *cases("TRPOLag", SCORED), *cases("CPO", SCORED)],
    "replay": [case for name in ("TD3PID", "SACLag") for case in cases(name, ["PointGoal1"], range(2), 1_000_000)],
    "held-out": cases("PPOLag", HELD_OUT),
    "toys": [*cases("PPOLag", ["LinearReward"], range(10)), *cases("PPOLag", ["LateCost"], range(3))],
    "no-grace": cases("PPOLag", ["Pendulum", "MountainCar", "FrozenLake", "LinearReward"], target={"grace": 0}),
}
