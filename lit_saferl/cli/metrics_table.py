"""Reading metrics.csv: as written, while being written, or as a spreadsheet saved it again. No torch is imported."""

import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lit_saferl.csv_header import MAX_HEADER_LINES, MAX_TITLE_LINES, SEPARATORS, first_record, uncommented
from lit_saferl.errors import SafeRLError

AXIS = "TotalEnvSteps"
_SPACING = str.maketrans({"\N{MINUS SIGN}": "-", "\xa0": " ", "\u202f": " ", "’": "'"})
_NUMBERS = {
    mark: re.compile(rf"[-+]?([1-9]\d{{0,2}}([{other} ']\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?|[-+]?(nan|inf)")
    for mark, other in (".,", ",.")
}


class NotMetricsError(SafeRLError):
    """The file is something else than a run's metrics."""


@dataclass(frozen=True)
class MetricsTable:
    header: list[str]
    rows: list[dict[str, float]]
    """In the order of their steps, and without their empty cells."""


def read_metrics(path: Path, wanted: Callable[[str], object]) -> MetricsTable:
    """The axis and the `wanted` columns. The others may hold anything."""
    header, rows = _read(path, wanted, keep_others=False)
    return MetricsTable(header, [numbers for numbers, _ in rows])


def read_cells(path: Path, last_step: float) -> tuple[list[str], list[dict[str, str]]]:
    """The header and the rows up to a step, to be written again. A spreadsheet's numbers become plain ones."""
    header, rows = _read(path, lambda name: "/" in name, keep_others=True)
    kept = []
    for numbers, cells in rows:
        if numbers[AXIS] <= last_step:
            plain = {name: repr(value) for name, value in numbers.items() if cells[name] != f"{value:.0f}"}
            kept.append(cells | plain | {AXIS: f"{numbers[AXIS]:.0f}"})
    return header, kept


def _read(
    path: Path, wanted: Callable[[str], object], keep_others: bool
) -> tuple[list[str], list[tuple[dict[str, float], dict[str, str]]]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(itertools.islice(file, MAX_TITLE_LINES + MAX_HEADER_LINES))
            above, separator, header = _find_header(path, top)
            numeric = {name for name in header if name == AXIS or wanted(name)}
            if twice := [name for name, count in Counter(header).items() if count > 1 and name in numeric]:
                raise SafeRLError(f"{path} has two columns called {twice[0]}. Rename or remove one.")
            used = set(header) if keep_others else numeric
            texts = {
                line: {name: cell for name, cell in zip(header, cells, strict=False) if cell and name in used}
                for line, cells in _rows(path, itertools.chain(top[above:], file), above, separator, header)
            }
    except UnicodeDecodeError as error:
        raise SafeRLError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise SafeRLError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
    numbers = _numbers(path, texts, numeric, separator)
    return header, [(numbers[line], texts[line]) for line in _in_order(path, numbers)]


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of the header's last line, its separator and its names."""
    for start, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        if AXIS not in line and '"' not in line:
            continue
        for separator in SEPARATORS:
            cells, span = first_record(lines[start:], separator)
            if AXIS in (names := uncommented(cells)):
                return start + span, separator, names
    raise NotMetricsError(
        f"{path} has no column {AXIS} in its first {MAX_TITLE_LINES} lines. Keep the header as fit wrote it, "
        "in CSV UTF-8."
    )


def _rows(
    path: Path, lines: Iterable[str], above: int, separator: str, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    # A last line with no end and too few cells is still being written, or was cut short by a crash.
    whole = (line for line in lines if line.endswith(("\n", "\r")) or line.count(separator) >= len(header) - 1)
    reader = csv.reader(whole, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if len(cells) < len(header) and cells and re.match(r"#(\s|$)", cells[0]):
                continue
            if any(cells[len(header) :]):
                raise SafeRLError(
                    f"{path} has {len(cells)} cells in line {above + reader.line_num:,}, but its header names "
                    f"{len(header)}. Quote any cell that holds {separator!r}."
                )
            if uncommented(cells) != header:
                yield above + reader.line_num, cells
    except csv.Error as error:
        raise SafeRLError(f"Cannot read {path} at line {above + reader.line_num:,}: {error}. Check it.") from error


def _numbers(
    path: Path, texts: dict[int, dict[str, str]], names: set[str], separator: str
) -> dict[int, dict[str, float]]:
    """The decimal mark is the one under which every cell is a number. With a choice of two, they must agree."""
    readings: list[dict[int, dict[str, float]]] = []
    faults = []
    for mark in _NUMBERS:
        reading: dict[int, dict[str, float]] = {line: {} for line in texts}
        cells = ((line, name, text) for line, row in texts.items() for name, text in row.items() if name in names)
        for count, (line, name, text) in enumerate(cells):
            value = _number(text, mark)
            if value is None or (name == AXIS and not value.is_integer()):
                faults.append((count, f"{text[:40]!r} for {name} in line {line:,}"))
                break
            reading[line][name] = value
        else:
            readings.append(reading)
            if separator == "," and not any("," in texts[line][name] for line in reading for name in reading[line]):
                break  # As fit writes it.
    if not readings:
        raise SafeRLError(
            f"{path} has {max(faults)[1]}, which is not a number like the others. Give plain numbers or empty cells."
        )
    for line, row in readings[0].items():
        for name, value in row.items():
            if not math.isnan(value) and value != (other := readings[-1][line][name]):
                raise SafeRLError(
                    f"{path} has {texts[line][name]!r} for {name} in line {line:,}, which may be {value:g} or "
                    f"{other:g}. Save the numbers with no thousands separator and with more decimals."
                )
    return readings[0]


def _number(text: str, mark: str) -> float | None:
    text = text.translate(_SPACING).lower()
    if not _NUMBERS[mark].fullmatch(text):
        return None
    try:
        return float(re.sub(rf"[^-+\w{mark}]", "", text).replace(mark, "."))
    except ValueError:  # A sign or a mark with no digit.
        return None


def _in_order(path: Path, rows: dict[int, dict[str, float]]) -> list[int]:
    """The lines by step, without empty ones and exact repeats."""
    found: dict[float, int] = {}
    for line, row in rows.items():
        if not row:
            continue
        if AXIS not in row:
            raise NotMetricsError(f"{path} has no {AXIS} in line {line:,}. Fill it in, or remove the row.")
        first = found.setdefault(row[AXIS], line)
        if first != line and repr(rows[first]) != repr(row):  # As text, since NaN equals nothing.
            raise SafeRLError(
                f"{path} has a second row for step {row[AXIS]:,.0f} in line {line:,}. Keep each run in its own file."
            )
    return [found[step] for step in sorted(found)]
