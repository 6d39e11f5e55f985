"""What both views share: a row of panels for each task, its legend, and each group's colour."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lit_saferl.errors import SettingError, argument
from lit_saferl.runs.plotting.groups import Group, Task

MAX_TASKS = 40
MAX_GROUPS = 63
"""On one task. Each has its own pair of colour and marker."""
COLUMNS = 3
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "savefig.dpi": 130,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
LIMIT_LINE: dict[str, Any] = {"color": "black", "linestyle": (0, (5, 3)), "linewidth": 1.3}
OVER_LIMIT: dict[str, Any] = {"color": "#d62728", "alpha": 0.06, "linewidth": 0, "zorder": 0}
# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#6A3D9A", "#8C6D31", "#7F7F7F")
_MARKERS = "o^svD<>"


class Look(NamedTuple):
    colour: str
    marker: str
    marked: bool
    """Whether another group has its colour, so that even its line needs markers."""


class Row(NamedTuple):
    panels: list[Axes]
    key: Axes
    looks: dict[str, Look]

    def describe(self, title: str, entries: Sequence[tuple[Artist | tuple[Artist, ...], str]]) -> None:
        assert self.key.figure is not None
        self.key.figure.suptitle(textwrap.fill(title, 90), x=0.01, ha="left", fontweight="bold")
        labels = [textwrap.fill(label, 36) for _, label in entries]
        self.key.legend([handle for handle, _ in entries], labels, loc="upper left", borderaxespad=0, handlelength=2.6)


def limit_line(row: Row, owners: set[str], limits: int) -> dict[str, Any]:
    """Black or, where the panel has several limits and only one group has this one, in that group's colour."""
    colour = row.looks[min(owners)].colour if limits > 1 and len(owners) == 1 else "black"
    return LIMIT_LINE | {"color": colour, "label": "limit"}


def entry_label(group: Group, runs: int) -> str:
    return f"{group.label} ({runs}\N{NO-BREAK SPACE}run{'s' * (runs != 1)})"


def make_rows(tasks: Sequence[Task], panels: Sequence[int], height: float) -> tuple[Figure, list[Row]]:
    """`panels` is how many each task needs, and `height` that of one, in inches."""
    if len(tasks) > MAX_TASKS or max(len(task.groups) for task in tasks) > MAX_GROUPS:
        raise SettingError(
            f"A figure holds {MAX_TASKS} tasks, with {MAX_GROUPS} algorithms or variants on each. "
            f"Name fewer runs, or add {argument('pool=True')}."
        )
    columns = 2 if max(panels) == 4 else min(max(panels), COLUMNS)  # Four make a square.
    lines = [-(-count // columns) for count in panels]
    legends = [sum(len(textwrap.wrap(entry_label(each, 10), 36)) for each in task.groups) + 8 for task in tasks]
    heights = [max(height * count, 0.22 * legend + 0.6) for count, legend in zip(lines, legends, strict=True)]
    width = 4.3 if columns > 1 else 6.0
    figure = Figure((width * columns + 3.2, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(tasks), 1, squeeze=False, height_ratios=heights)[:, 0]
    rows = []
    for part, count, down, looks in zip(parts, panels, lines, _looks(tasks), strict=True):
        grid = part.add_gridspec(down, columns + 1, width_ratios=[width] * columns + [3.2])
        key = part.add_subplot(grid[:, -1])
        key.set_axis_off()
        rows.append(Row([part.add_subplot(grid[divmod(index, columns)]) for index in range(count)], key, looks))
    return figure, rows


def _looks(tasks: Sequence[Task]) -> Iterator[dict[str, Look]]:
    """A label keeps its colour from task to task, while there are colours enough for that."""
    everywhere = list(dict.fromkeys(group.label for task in tasks for group in task.groups))
    for task in tasks:
        labels = everywhere if len(everywhere) <= len(_COLOURS) else [group.label for group in task.groups]
        pairs = zip(labels, itertools.cycle(_MARKERS), itertools.cycle(_COLOURS), strict=False)
        yield {label: Look(colour, marker, len(labels) > len(_COLOURS)) for label, marker, colour in pairs}
