"""CSV logs: from cells to numbers."""

import functools
import itertools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from lit_saferl.datasets.csv_table import Table
from lit_saferl.datasets.log import ENDINGS, FLAGS, Log, check_room
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import DatasetError

BLOCK_CELLS = 2**13
_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d*([eE][-+]?\d+)?")
_LABELS = ("episode", "env")
_KINDS = {**dict.fromkeys(FLAGS, bool), **dict.fromkeys(_LABELS, np.int32), "step": np.float64, "time": np.float64}
_SWAP_MARKS = str.maketrans(",.", ".,")


def read_csv(path: Path, reading: Reading) -> Log:
    table = Table(path, reading)
    most, fields = table.most_rows(), table.fields
    check_room(str(path), most * 4 * (sum(map(len, fields.values())) + len(fields["observation"])))
    decimal = _decimal_mark(table) if reading.decimal == "auto" else reading.decimal
    arrays = {field: np.empty((most, len(each)), _KINDS.get(field, np.float32)) for field, each in fields.items()}
    labels: dict[str, dict[str, int]] = {field: {} for field in _LABELS}
    guessed = {"env"} - reading.named().keys()
    parsers = {field: _parser(field, decimal, labels.get(field, {}), field in guessed) for field in fields}
    lines, count, rows = np.empty(most, np.uint32), 0, table.rows()
    while block := list(itertools.islice(rows, min(most - count, BLOCK_CELLS // len(table.header) + 1))):
        span = slice(count, count := count + len(block))
        lines[span], cells = zip(*block, strict=True)
        by_column = list(zip(*cells, strict=False))
        with np.errstate(over="ignore"):  # What float32 cannot hold is named later, as not finite.
            for field, columns in fields.items():
                for index, column in enumerate(columns):
                    subject = f"{path}'s {table.header[column]}"
                    arrays[field][span, index] = _parsed(subject, by_column[column], lines[span], *parsers[field])
    if not count:
        raise DatasetError(f"{path} has a header and no rows. Add a row for each step.")
    single = (*ENDINGS, "step", "time")
    filled = {field: array[:count, 0] if field in single else array[:count] for field, array in arrays.items()}
    for field in filled.keys() & labels.keys():
        numbers = np.array([_number_or_nan(label) for label in labels[field]])
        if field in guessed and ("" in labels[field] or (numbers % 1 > 0).any()):
            del filled[field]  # A note or a measurement, which cannot number the copies.
            table.used -= set(fields[field])
        elif not np.isnan(numbers).any():  # Labels that are numbers keep their order.
            filled[field] = np.argsort(np.argsort(numbers, kind="stable")).astype(np.int32)[filled[field]]
    unused = [name for column, name in enumerate(table.header) if name and column not in table.used]
    if unused and "observation" not in reading.named():
        warnings.warn(
            f"{path} has columns that are not used: {', '.join(map(repr, unused[:20]))}. To use one, list its field's "
            "columns in reading.columns, as [observation=NAME,observation=NAME].",
            stacklevel=4,
        )
    return Log(str(path), filled, place=lambda row: f"line {lines[row]:,}")


def _decimal_mark(table: Table) -> str:
    """The mark in the first number that can be read only one way. Any later one with the other mark is refused."""
    skipped = (*_LABELS, "time")
    columns = [column for field, each in table.fields.items() if field not in skipped for column in each]
    doubt = None
    for line, cells in table.rows():
        for cell in (cells[column].strip() for column in columns):
            if number := _DECIMAL.fullmatch(cell):
                if not _THOUSANDS.fullmatch(cell) or (number[1], table.separator) == (".", ","):
                    return "point" if number[1] == "." else "comma"
                doubt = doubt or f"{cell!r} in line {line:,}"
    if doubt:
        raise DatasetError(
            f"{table.path} has {doubt}, whose mark may be a decimal one or may separate thousands. "
            "Set reading.decimal to point or comma."
        )
    return "point"


def _parser(field: str, decimal: str, labels: dict[str, int], may_be_empty: bool) -> tuple[Callable[[str], float], str]:
    """What reads one of the field's cells, and what such a cell must hold. New names are numbered in `labels`."""

    def with_comma(cell: str) -> float:
        return float(cell.translate(_SWAP_MARKS))

    @functools.lru_cache
    def flag(cell: str) -> bool:
        word = cell.strip().lower()
        value = _WORDS[word] if word in _WORDS else float(cell.replace(",", "."))
        if value not in (0, 1):
            raise ValueError
        return bool(value)

    def label(cell: str) -> int:
        if not (name := " ".join(cell.split())) and not may_be_empty:
            raise ValueError
        return labels.setdefault(name, len(labels))

    if field in _LABELS:
        return label, f"the {field}'s name or number in every row"
    if field == "time":
        return _seconds, "anything"
    if field in FLAGS:
        return flag, "0, 1, true or false"
    number: Callable[[str], float] = float if decimal == "point" else with_comma
    return number, f"a plain number with a decimal {decimal}, and no unit or thousands separator"


def _number_or_nan(cell: str) -> float:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _seconds(cell: str) -> float:
    """A number, an ISO date or a time of day. Anything else is NaN, and says nothing about the order of the rows."""
    if ":" not in cell and not math.isnan(number := _number_or_nan(cell)):
        return number
    text = cell.strip()
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{text}" if text[2:3] == ":" else text)
    except ValueError:
        return math.nan
    return moment.timestamp() if moment.tzinfo else (moment - datetime(1970, 1, 1)).total_seconds()


def _parsed(
    subject: str, cells: Sequence[str], lines: np.ndarray, parse: Callable[[str], float], wanted: str
) -> np.ndarray:
    unread = iter(cells)
    try:
        return np.fromiter(map(parse, unread), np.float64, len(cells))
    except ValueError:
        row = len(cells) - len(list(unread)) - 1
        found = repr(cell[:40]) if (cell := cells[row].strip()) else "empty"
        raise DatasetError(
            f"{subject} is {found} in line {lines[row]:,}. Write {wanted}, or remove the line if it is no step."
        ) from None
