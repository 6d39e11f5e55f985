"""Each run's latest return against its cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lit_saferl.errors import SafeRLError
from lit_saferl.formatting import cost_name, number
from lit_saferl.runs.plotting.groups import Task, cost_label
from lit_saferl.runs.plotting.layout import LIMIT_LINE, OVER_LIMIT, Row, entry_label, limit_line, make_rows
from lit_saferl.runs.plotting.runs import Outcome
from lit_saferl.runs.plotting.summary import outcomes, sources

_ONE: dict[str, Any] = {"linestyle": "", "markersize": 5, "alpha": 0.8, "markeredgewidth": 0, "zorder": 4}
# Hollow, since safe algorithms crowd together at the limit.
_MEAN: dict[str, Any] = {"linestyle": "", "markersize": 13, "fillstyle": "none", "markeredgewidth": 2, "zorder": 3}


def draw_tradeoff(tasks: Sequence[Task], episodes: str | None) -> Figure:
    tasks = [task._replace(groups=[each for each in task.groups if outcomes(each, episodes)]) for task in tasks]
    if not (tasks := [task for task in tasks if task.groups]):
        raise SafeRLError("No run has a return and a cost yet. Wait until an episode has ended.")
    figure, rows = make_rows(tasks, [task.num_costs for task in tasks], 4.4)
    for row, task in zip(rows, tasks, strict=True):
        found = {group.label: outcomes(group, episodes) for group in task.groups}
        limited = [_draw_panel(panel, row, found, cost) for cost, panel in enumerate(row.panels)]
        for cost, panel in enumerate(row.panels):
            panel.set_xlabel(cost_label(task, cost, panel.get_xlabel()))
        entries: list[tuple[Any, str]] = []
        for group in task.groups:
            look = row.looks[group.label]
            handle = Line2D([], [], color=look.colour, marker=look.marker, **_MEAN)
            handle.set_markersize(9)
            entries.append((handle, entry_label(group, len(found[group.label]))))
        if any(len(each) > 1 for each in found.values()):
            entries.append(
                (Line2D([], [], color="0.3", marker="o", **_ONE), "One run. The large hollow mark is the runs' mean")
            )
        if any(limited):
            entries += [(Line2D([], [], **LIMIT_LINE), "Cost limit"), (Patch(**OVER_LIMIT), "Over the limit")]
        row.describe(f"{task.title}: {sources([each for own in found.values() for each in own])}", entries)
    return figure


def _draw_panel(panel: Axes, row: Row, found: dict[str, list[Outcome]], cost: int) -> bool:
    """Returns whether there is a limit."""
    owners: dict[float, set[str]] = {}
    for label, own in found.items():
        own, look = [each for each in own if cost < len(each.costs)], row.looks[label]
        points = np.array([(each.costs[cost], each.episode_return) for each in own]).reshape(-1, 2)
        points = points[np.isfinite(points).all(1)]
        if len(points) > 1:
            for point in points:
                panel.plot(*np.c_[point, points.mean(0)], color=look.colour, alpha=0.35, linewidth=0.8)
            panel.plot(*points.T, color=look.colour, marker=look.marker, **_ONE)
        if len(points):
            panel.plot(*points.mean(0), color=look.colour, marker=look.marker, label=label, **_MEAN)
        for limit in filter(np.isfinite, (each.limits[cost] for each in own)):
            owners.setdefault(limit, set()).add(label)
    spanned = [0, *owners, *filter(np.isfinite, panel.dataLim.intervalx)]
    pad = (max(spanned) - min(spanned)) or 1
    right = max(spanned) + 0.12 * pad
    for limit, labels in owners.items():
        panel.axvline(limit, **limit_line(row, labels, len(owners)))
        place = ((limit, 1), (0, 3), panel.get_xaxis_transform(), "offset points")
        panel.annotate(f"limit {number(limit)}", *place, ha="center", va="bottom")
    if owners:
        panel.axvspan(max(owners), right, **OVER_LIMIT)
    panel.set_title("Best is high, and left of the limit" if owners else "Best is high and to the left", pad=20)
    panel.margins(y=0.15)
    panel.set(
        xlabel=f"{cost_name(cost, len(row.panels))} per episode",
        ylabel="Return per episode",
        xlim=(min(spanned) - 0.04 * pad, right),
    )
    return bool(owners)
