"""Learning curves from the rows: return above, cost below, a column for each cell."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.scoreboard.judging import Result

OURS, THEIRS, RED = "#0072b2", "#666666", "#d55e00"
HEADLINES = ("PPOLag:HalfCheetah", "PPOLag:PointGoal1")
COLUMNS = 5


def draw_all(results: list[Result], folder: Path) -> None:
    measured = [result for result in results if result.rows]
    groups = {
        "headline": [result for result in measured if result.cell.name in HEADLINES],
        "ppolag": [result for result in measured if result.cell.algorithm == "PPOLag"],
        "others": [result for result in measured if result.cell.algorithm != "PPOLag"],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, group in groups.items():
        if group:
            _draw(group, 6 if name == "others" else COLUMNS).savefig(folder / f"scoreboard-{name}.png", dpi=90)


def _draw(results: list[Result], most_columns: int) -> Figure:
    columns = min(len(results), most_columns)
    bands = -(-len(results) // columns)
    figure = Figure(figsize=(max(2.7 * columns, 6.6), 3.6 * bands + 0.3), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_visible(False)
    for index, (cell, rows) in enumerate(results):
        band, column = divmod(index, columns)
        above, below = grid[2 * band : 2 * band + 2, column]
        for place, (axes, quantity) in enumerate([(above, "return"), (below, "cost")]):
            axes.set_visible(True)
            axes.spines[["top", "right"]].set_visible(False)
            for row in rows:
                steps = np.array(row["curve"]["steps"]) / 1e6
                axes.plot(steps, row["curve"][quantity], color=OURS, linewidth=1, label="a seed, in training")
                axes.plot(row["steps"] / 1e6, row["last"][quantity], "o", color=OURS, ms=4, label="its final report")
            if cell.published:
                axes.axhline(cell.published[place], color=THEIRS, linestyle=":", label="OmniSafe after 1e7 steps")
            axes.set_ylabel(quantity.capitalize() if column == 0 else "")
        below.axhline(cell.limit, color=RED, linestyle="--", linewidth=1, label="the limit")
        below.set(xlabel="Million steps", ylim=(0, None))
        above.set_title(f"{cell.algorithm}, {cell.task}", fontsize=10)
        above.tick_params(labelbottom=False)
    handles, labels = grid[1, 0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure
