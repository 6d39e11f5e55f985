"""The flags of `plot`, and its output."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from lit_saferl.cli.dispatch import COMMANDS
from lit_saferl.cli.plot.finding import find_runs
from lit_saferl.cli.plot.groups import Task, grouped, joined
from lit_saferl.cli.plot.runs import METRICS
from lit_saferl.cli.plot.summary import as_csv, as_text
from lit_saferl.cli.plot.wording import printable
from lit_saferl.errors import SettingError, did_you_mean
from lit_saferl.files import replacing, write_text

FORMATS = (".png", ".svg", ".pdf")


def run(args: Sequence[str]) -> None:
    options = _parse(args)
    output = _checked_target("--output", options.output, FORMATS, options.overwrite)
    table = options.table and _checked_target("--table", options.table, (".csv",), options.overwrite)
    runs = find_runs(options.runs, _tell)
    if table and (table.name == METRICS or table.resolve() in [Path(each.name).resolve() for each in runs]):
        raise SettingError(f"--table {table} would take the place of a run's metrics. Name another file.")
    if not runs:
        raise SettingError(f"There is no run to plot. Name a folder that holds a {METRICS}, or one above it.")
    tasks = grouped(joined(runs, _tell), options.pool)
    print(as_text(tasks, options.episodes), flush=True)
    if table:
        with _writing("--table", table):
            write_text(table, as_csv(tasks, options.episodes))
    _draw(tasks, options, output)


def _draw(tasks: Sequence[Task], options: argparse.Namespace, output: Path) -> None:
    # Matplotlib takes half a second to import, which --help and a wrong flag need not wait for.
    import matplotlib.style

    from lit_saferl.cli.plot.curves import draw_curves
    from lit_saferl.cli.plot.layout import STYLE
    from lit_saferl.cli.plot.tradeoff import draw_tradeoff

    with matplotlib.style.context(["default", STYLE]):
        if options.view == "curves":
            figure = draw_curves(tasks, options.x or "steps", options.episodes, _tell)
        else:
            figure = draw_tradeoff(tasks, options.episodes)
        with _writing("--output", output), replacing(output) as staged:
            figure.savefig(staged, format=output.suffix[1:].lower())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}. See lit-saferl plot --help.")


def _parse(args: Sequence[str]) -> argparse.Namespace:
    parser = _Parser("lit-saferl plot", description=COMMANDS["plot"], allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="*", metavar="RUN", help=f"A run's folder, a folder that holds runs, or a {METRICS}.")
    add("--output", default="plot.png", metavar="FILE", help="A .png, .svg or .pdf file (default plot.png).")
    add("--view", choices=("curves", "tradeoff"), default="curves", help="Learning curves, or return against cost.")
    add("--x", choices=("steps", "time"), help="The curves' horizontal axis (default steps).")
    add(
        "--episodes",
        choices=("training", "evaluation"),
        help="By default, curves show training episodes where there are any, and the rest shows evaluation.",
    )
    add("--pool", action="store_true", help="Average an algorithm's runs even where their settings differ.")
    add("--table", metavar="FILE", help="Also save the summary table to this .csv file.")
    add("--overwrite", action="store_true", help="Replace files that exist.")
    options, unknown = parser.parse_known_intermixed_args(args)
    if unknown:
        flags = [f"--{name}" for name in vars(options) if name != "runs"]
        raise SettingError(f"plot has no setting {unknown[0]!r}.{did_you_mean(unknown[0].split('=')[0], flags)}")
    if not options.runs:
        raise SettingError("plot needs a run's folder, or a folder that holds runs: lit-saferl plot runs.")
    if options.x and options.view != "curves":
        raise SettingError("--x is for curves. The tradeoff view has cost on that axis.")
    return options


def _checked_target(flag: str, name: str, suffixes: Sequence[str], overwrite: bool) -> Path:
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise SettingError(f"{flag} must end in {' or '.join(suffixes)}, not {name!r}.")
    if os.path.lexists(path) and not overwrite:
        raise SettingError(f"{path} exists. Name another file with {flag}, or add --overwrite.")
    return path


@contextmanager
def _writing(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingError(f"Cannot write to {path}: {error.strerror}. Name another place with {flag}.") from error
    _tell(f"Wrote {path}")


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)
