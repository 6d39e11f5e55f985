"""CSV logs: from cells to each field's array."""

import functools
import math
import warnings
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np

from lit_saferl.csv_reader import CsvFile
from lit_saferl.datasets.csv_columns import count_fields, find_columns
from lit_saferl.datasets.log import ENDINGS, FLAGS, LABELS, Log, check_memory
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import DatasetError

_WORDS = {"true": True, "false": False, "yes": True, "no": False}
_DTYPES = {**dict.fromkeys(FLAGS, bool), **dict.fromkeys(LABELS, np.int32), "step": np.float64, "time": np.float64}
_SWAP_MARKS = str.maketrans(",.", ".,")


def read_csv(path: Path, reading: Reading) -> Log:
    file = CsvFile(path, lambda names: count_fields(names, reading), DatasetError)
    if not any(file.header):
        raise DatasetError(f"{path} is empty. It needs a header, and a row for each step.")
    fields = find_columns(str(path), file.header, reading)
    used = {column for field, columns in fields.items() if field != "time" for column in columns}
    file.check_titles(len(used))
    size = _count_lines(path)
    check_memory(str(path), size * 4 * (sum(map(len, fields.values())) + len(fields["observation"])))
    decimal = reading.decimal
    if decimal == "auto":
        numeric = [column for field, each in fields.items() if field not in (*LABELS, "time") for column in each]
        decimal = "point" if file.decimal_mark(numeric, "Set reading.decimal to point or comma.") == "." else "comma"
    labels: dict[str, dict[str, int]] = {field: {} for field in LABELS}
    guessed = {"env"} - reading.named().keys()
    parsers = {field: _parser(field, decimal, labels.get(field, {}), field in guessed) for field in fields}
    arrays = {field: np.empty((size, len(each)), _DTYPES.get(field, np.float32)) for field, each in fields.items()}
    lines, count = np.empty(size, np.uint32), 0
    # Where the last column is a note, an empty cell too many or too few may hide a shift of the others.
    for block in file.blocks(exact_width=any(file.header[max(used) + 1 :])):
        block = block.iloc[: size - count]  # The file may have grown since its lines were counted.
        rows = slice(count, count := count + len(block))
        lines[rows] = block.index
        for field, (parse, expected) in parsers.items():
            cure = f"Write {expected}, or remove the line if it is no step."
            with np.errstate(over="ignore"):  # Validation reports what float32 cannot hold, as not finite.
                arrays[field][rows] = file.numbers(block.iloc[:, fields[field]], parse, cure)
    if not count:
        raise DatasetError(f"{path} has a header and no rows. Add a row for each step.")
    single = (*ENDINGS, "step", "time")
    filled = {field: array[:count, 0] if field in single else array[:count] for field, array in arrays.items()}
    for field in filled.keys() & labels.keys():
        numbers = np.array([_number_or_nan(label) for label in labels[field]])
        if field in guessed and ("" in labels[field] or (numbers % 1 > 0).any()):
            del filled[field]  # A note or a measurement, which cannot identify sub-environments.
            used -= set(fields[field])
        elif not np.isnan(numbers).any():  # Labels that are numbers keep their order.
            filled[field] = np.argsort(np.argsort(numbers, kind="stable")).astype(np.int32)[filled[field]]
    unused = [name for column, name in enumerate(file.header) if name and column not in used]
    if unused and "observation" not in reading.named():
        warnings.warn(
            f"{path} has columns that are not used: {', '.join(map(repr, unused[:20]))}. To use one, list its field's "
            "columns in reading.columns, as [observation=NAME,observation=NAME].",
            stacklevel=4,
        )
    return Log(str(path), filled, place=lambda row: f"line {lines[row]:,}")


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(2**20), b"")
        return sum(each.count(b"\n") + each.count(b"\r") - each.count(b"\r\n") for each in chunks)


def _parser(field: str, decimal: str, labels: dict[str, int], may_be_empty: bool) -> tuple[Callable[[str], float], str]:
    """The function that parses a cell of this field, and what it expects. It numbers new names in `labels`."""

    def with_comma(cell: str) -> float:
        return float(cell.translate(_SWAP_MARKS))

    @functools.lru_cache
    def flag(cell: str) -> bool:
        word = cell.lower()
        value = _WORDS[word] if word in _WORDS else float(cell.replace(",", "."))
        if value not in (0, 1):
            raise ValueError
        return bool(value)

    def label(cell: str) -> int:
        if not (name := " ".join(cell.split())) and not may_be_empty:
            raise ValueError
        return labels.setdefault(name, len(labels))

    if field in LABELS:
        return label, f"the {field}'s name or number in every row"
    if field == "time":
        return _seconds, "anything"
    if field in (*FLAGS, "action_masks"):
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
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{cell}" if cell[2:3] == ":" else cell)
    except ValueError:
        return math.nan
    return moment.timestamp() if moment.tzinfo else (moment - datetime(1970, 1, 1)).total_seconds()
