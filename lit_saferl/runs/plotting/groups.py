"""Which runs are seeds of one experiment, and which experiments share axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lit_saferl.formatting import printable, say
from lit_saferl.runs.plotting.runs import Run

_INCIDENTAL = ("total_steps", "workers")
"""Runs that differ only in these, or in their seed, are one experiment."""
MOST_NAMED = 3


class Group(NamedTuple):
    label: str
    runs: list[Run]


class Task(NamedTuple):
    """Offline runs are apart from the others on their task, since their steps are updates."""

    name: str
    offline: bool
    groups: list[Group]

    @property
    def title(self) -> str:
        return self.name + ", offline" * self.offline

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def num_costs(self) -> int:
        return max(run.num_costs for run in self.runs)


def cost_label(task: Task, cost: int, otherwise: str) -> str:
    """The name of an axis that shows this cost."""
    measures = task.runs[0].measures
    return measure.capitalize() if cost < len(measures) and (measure := measures[cost]) else otherwise


def joined(runs: Sequence[Run]) -> list[Run]:
    """A run that was resumed in a new folder takes the place of its beginning, which is no second seed."""
    done: list[Run] = []
    replaced = []
    for run in sorted(runs, key=lambda each: each.steps[0]):
        # Of a chain of resumes, the latest link holds all the others.
        if earlier := next((each for each in reversed(done) if _continues(run, each)), None):
            say(f"{run.name} continues {earlier.name} from step {run.steps[0]:,.0f}, so they count as one run.")
            replaced.append(earlier)
            run = run.after(earlier)
        done.append(run)
    return sorted((run for run in done if run not in replaced), key=lambda run: run.name)


def _continues(run: Run, earlier: Run) -> bool:
    if run.seed is None or (run.algorithm, run.task, run.seed) != (earlier.algorithm, earlier.task, earlier.seed):
        return False
    if run.steps[0] <= earlier.steps[0] or _settings(run) | {"cost_limit": 0} != _settings(earlier) | {"cost_limit": 0}:
        return False
    # A limit that the earlier run never had makes another experiment.
    limit = run.settings.get("cost_limit")
    limits = limit if isinstance(limit, list) else [limit] * (limit is not None)
    return limit == earlier.settings.get("cost_limit") or all(
        each in earlier.limit(cost).tolist() for cost, each in enumerate(limits)
    )


def grouped(runs: Sequence[Run], pool: bool) -> list[Task]:
    """By task, then by algorithm and, unless `pool`, by the other settings."""
    table = pd.DataFrame([(run.task, run.offline, run.algorithm) for run in runs], columns=["task", "offline", "name"])
    tasks = []
    for (task, offline), rows in table.groupby(["task", "offline"]):
        by_algorithm = [[runs[index] for index in own.index] for _, own in rows.groupby("name")]
        tasks.append(Task(printable(str(task)), bool(offline), [g for own in by_algorithm for g in _split(own, pool)]))
    return tasks


def _split(runs: list[Run], pool: bool) -> list[Group]:
    """One algorithm's runs, by the settings in which they differ."""
    settings = pd.DataFrame([{} if pool else _settings(run) for run in runs]).fillna("None")
    differing, groups = [key for key in settings if settings[key].nunique() > 1], []
    for values, rows in settings.groupby(differing, sort=False) if differing else [((), settings)]:
        words, own = [f"{k}={v}" for k, v in zip(differing, values, strict=True)], [runs[at] for at in rows.index]
        short = len(words) <= MOST_NAMED and sum(map(len, words)) <= 80
        label = " ".join([own[0].algorithm, *(words if short else [f"as in {own[0].name}"])])
        groups.append(Group(printable(label), own))
    return groups


def _settings(run: Run) -> dict[str, str]:
    settings = {key: _text(value) for key, value in run.settings.items() if key not in _INCIDENTAL}
    # config.yaml has the limit at the latest resume, which a curriculum will have moved.
    if np.isfinite(first := run.limits_at(0)).all():
        settings["cost_limit"] = _text(list(first) if len(first) > 1 else first[0])
    return {key: text for key, text in settings.items() if text != "None"}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
