"""Reading metrics.csv: as written, while being written, or as a spreadsheet saved it again. No torch is imported."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from lit_saferl.csv_reader import MAX_TITLE_LINES, NUMBER_FORMATS, CsvFile
from lit_saferl.errors import SafeRLError

AXIS = "TotalEnvSteps"


class NotMetricsError(SafeRLError):
    """The file is something other than a run's metrics."""


def read_metrics(path: Path, wanted: Callable[[str], object], others_as_text: bool = False) -> pd.DataFrame:
    """The step column and the `wanted` ones as numbers, sorted by step. An empty cell is NaN."""
    file = CsvFile(path, lambda names: AXIS in names, SafeRLError, ragged=True)
    if AXIS not in file.header:
        raise NotMetricsError(
            f"{path} has no column {AXIS} in its first {MAX_TITLE_LINES} lines. Keep the header as fit wrote it, "
            "in CSV UTF-8."
        )
    header = pd.Index(file.header)
    numeric = [column for column, name in enumerate(header) if name == AXIS or wanted(name)]
    names = header[numeric]
    if names.has_duplicates:
        raise SafeRLError(f"{path} has two columns called {names[names.duplicated()][0]}. Rename or remove one.")
    mark = file.decimal_mark(numeric, "Save the numbers with no thousands separator and with more decimals.")

    def parse(cell: str) -> float:
        if not NUMBER_FORMATS[mark].fullmatch(cell):
            raise ValueError
        return float(re.sub(rf"[^-+\w{mark}]", "", cell).replace(mark, ".")) if cell else math.nan

    def converted(cells: pd.DataFrame) -> pd.DataFrame:
        values = file.numbers(cells.iloc[:, numeric], parse, "Give plain numbers or empty cells.")
        numbers = pd.DataFrame(values, cells.index, names)
        return cells.loc[:, ~header.duplicated()].assign(**numbers) if others_as_text else numbers

    empty = pd.DataFrame(columns=header, dtype=object)
    rows = pd.concat(list(map(converted, file.blocks())) or [converted(empty)])
    rows = rows.dropna(how="all", subset=names).drop_duplicates(names)
    if (unplaced := rows[AXIS] % 1 != 0).any():
        raise NotMetricsError(f"{path} has no {AXIS} in line {unplaced.idxmax():,}. Give a whole number there.")
    if (repeated := rows[AXIS].duplicated()).any():
        raise SafeRLError(
            f"{path} has a second row for step {rows[AXIS][repeated].iloc[0]:,.0f} in line {repeated.idxmax():,}. "
            "Keep each run in its own file."
        )
    return rows.sort_values(AXIS, ignore_index=True)
