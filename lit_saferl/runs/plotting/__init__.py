"""`plot`. Nothing here imports torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import matplotlib.style
from matplotlib.figure import Figure

from lit_saferl.errors import SettingError, argument
from lit_saferl.files import Location, checked_output, replacing, write_text, writing
from lit_saferl.formatting import say
from lit_saferl.runs.plotting.curves import draw_curves
from lit_saferl.runs.plotting.distribution import draw_distribution
from lit_saferl.runs.plotting.finding import find_runs
from lit_saferl.runs.plotting.groups import grouped, joined
from lit_saferl.runs.plotting.layout import STYLE
from lit_saferl.runs.plotting.runs import METRICS
from lit_saferl.runs.plotting.summary import as_csv, as_text
from lit_saferl.runs.plotting.tradeoff import draw_tradeoff

_CHOICES = {
    "view": ("curves", "tradeoff", "distribution"),
    "x": (None, "steps", "time"),
    "episodes": (None, "training", "evaluation"),
}


def plot(
    runs: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    output: Location | None = None,
    *,
    view: Literal["curves", "tradeoff", "distribution"] = "curves",
    x: Literal["steps", "time"] | None = None,
    episodes: Literal["training", "evaluation"] | None = None,
    pool: bool = False,
    table: Location | None = None,
    overwrite: bool = False,
) -> Figure:
    """Draw the return and cost of runs, print a summary table, and return the figure.

    Args:
        runs: Each is a run's folder, a folder that holds runs, or a metrics.csv.
        output: Save the figure to this .png, .svg or .pdf file. The command's default is plot.png.
        view: curves for learning curves, tradeoff for return against cost, or distribution for the episodes' costs.
        x: The curves' horizontal axis: steps (the default) or time.
        episodes: Use only training or only evaluation episodes. By default, curves show the first and the rest the
            second.
        pool: Average an algorithm's runs even where their settings differ.
        table: Also save the summary table to this .csv file.
        overwrite: Replace files that exist.
    """
    for name, value in {"view": view, "x": x, "episodes": episodes}.items():
        if value not in _CHOICES[name]:
            raise SettingError(f"{argument(name)} must be {' or '.join(filter(None, _CHOICES[name]))}, not {value!r}.")
    if x and view != "curves":
        raise SettingError(f"{argument('x')} is for curves. The {view} view has cost on that axis.")
    if episodes == "training" and view == "distribution":
        raise SettingError(
            f"The distribution view shows the final report's episodes. Leave {argument('episodes')} unset."
        )
    image = None if output is None else checked_output("output", output, (".png", ".svg", ".pdf"), overwrite)
    sheet = None if table is None else checked_output("table", table, (".csv",), overwrite)
    found = find_runs([runs] if isinstance(runs, str | os.PathLike) else list(runs))
    if sheet and (sheet.name == METRICS or sheet.resolve() in [Path(each.name).resolve() for each in found]):
        raise SettingError(f"{argument('table')} {sheet} would take the place of a run's metrics. Name another file.")
    tasks = grouped(joined(found), pool)
    print(as_text(tasks, episodes), flush=True)
    if sheet:
        with writing(sheet, argument("table")):
            write_text(sheet, as_csv(tasks, episodes))
        say(f"Wrote {sheet}")
    with matplotlib.style.context(["default", STYLE]):
        if view == "curves":
            figure = draw_curves(tasks, x or "steps", episodes)
        else:
            figure = draw_tradeoff(tasks, episodes) if view == "tradeoff" else draw_distribution(tasks)
        if image:
            with writing(image, argument("output")), replacing(image) as staged:
                figure.savefig(staged, format=image.suffix[1:].lower())
            say(f"Wrote {image}")
    return figure
