"""The CSV reader for datasets and metrics.csv. It takes files as people and spreadsheets save them.

Rows come as pandas frames of text, indexed by line number. The `csv` module splits the lines, because
`pandas.read_csv` neither reports a row's line nor tells a row that is too short from one that ends in empty cells.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from lit_saferl.errors import SafeRLError

MAX_TITLE_LINES = 100
MAX_HEADER_LINES = 1000
MAX_LINE = 2**20
BLOCK_CELLS = 2**15
SEPARATORS = ",;\t| "
NUMBER_FORMATS = {
    mark: re.compile(rf"(?i)[-+−]?(([1-9]\d{{0,2}}([{other}\s'’]\d{{3}})+|\d*)([{mark}]\d*)?(e[-+−]?\d+)?|nan|inf)")
    for mark, other in (".,", ",.")
}
"""For each decimal mark, the numbers that are written with it. They may have thousands separators."""
_NUMERIC = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_ONLY_NUMBERS = re.compile(r"[-+\d.,;|\seE]*")


class CsvFile:
    """Finds the header and the separator, and then reads the rows below.

    Args:
        score: Rates a line's names. The header is the first line with the highest score, under any separator.
        error: The type of error to raise.
        ragged: Allow rows that leave out their last cells, and skip a last line that is still being written.
    """

    def __init__(
        self, path: Path, score: Callable[[list[str]], int], error: type[SafeRLError], ragged: bool = False
    ) -> None:
        self.path, self._error, self._ragged = path, error, ragged
        top = list(itertools.islice(self._lines(), MAX_TITLE_LINES + 1))
        if top and "\0" in top[0]:  # UTF-16 with no byte order mark is also valid UTF-8.
            raise error(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
        starts = [index for index, line in enumerate(top) if not _ONLY_NUMBERS.fullmatch(line)] or range(len(top))
        if any('"' in line for line in top):
            top = list(itertools.islice(self._lines(), MAX_TITLE_LINES + MAX_HEADER_LINES))

        def rank(candidate: tuple[int, str]) -> tuple[int, ...]:
            start, separator = candidate
            cells = _as_header(_first_record(top[start:], separator)[0], separator)
            names = [cell for cell in cells if cell and not _NUMERIC.fullmatch(cell)]
            # Names may hold spaces, so a space is the separator only where no other scores as well.
            return (points := score(names)), separator != " ", -start if points else 0, len(names), any(cells)

        start, self.separator = max(itertools.product(starts, SEPARATORS), key=rank, default=(0, ","))
        cells, span = _first_record(top[start:], self.separator)
        self.header, self._header_end = _as_header(cells, self.separator), start + span
        self._titles = top[:start]

    def check_titles(self, num_columns: int) -> None:
        """Refuse a line above the header that looks like a row with `num_columns` numbers."""
        for line, text in enumerate(self._titles, 1):
            numbers = sum(bool(_NUMERIC.fullmatch(cell)) for cell in _first_record([text], self.separator)[0])
            if 2 * numbers > num_columns and not text.startswith("#"):
                raise self._error(
                    f"{self.path} has a row of numbers in line {line}, above its header in line "
                    f"{len(self._titles) + 1}. Move the header up, or remove that row."
                )

    def blocks(self, exact_width: bool = False) -> Iterator[pd.DataFrame]:
        """The rows, some at a time, under the header's names. `exact_width` also refuses spare empty cells."""
        rows = self._rows(exact_width)
        while block := dict(itertools.islice(rows, BLOCK_CELLS // len(self.header) + 1)):
            yield pd.DataFrame(list(block.values()), list(block), self.header, dtype=object)

    def decimal_mark(self, columns: Sequence[int], cure: str) -> str:
        """The mark of the first number in `columns` that can be read only one way. 1.250 alone could be 1250."""
        unclear: dict[str, str] = {}
        for line, cells in self._rows():
            for cell in (cells[column] for column in columns if "." in cells[column] or "," in cells[column]):
                marks = [mark for mark, pattern in NUMBER_FORMATS.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    return marks[0]
                if marks and (mark := "." if "." in cell else ",") not in unclear:
                    readings = f"{cell.replace(mark, '')} or {cell.replace(mark, '.')}"
                    unclear[mark] = f"{cell!r} in line {line:,}, which may be {readings}"
        if unclear and not ("." in unclear and self.separator == ","):
            raise self._error(f"{self.path} has {next(iter(unclear.values()))}. {cure}")
        return "."

    def numbers(self, cells: pd.DataFrame, parse: Callable[[str], float], cure: str) -> np.ndarray:
        """`parse` of each cell, as (rows, columns) float64. Its `ValueError` becomes an error that names the cell."""
        # Nordic spreadsheets write the typographic minus sign.
        unread = (cell.replace("\N{MINUS SIGN}", "-") for cell in cells.to_numpy().flat)
        try:
            return np.fromiter(map(parse, unread), np.float64, cells.size).reshape(cells.shape)
        except ValueError:
            row, column = divmod(cells.size - len(list(unread)) - 1, cells.shape[1])
            found = repr(cell[:40]) if (cell := str(cells.iat[row, column])) else "empty"
            place = f"{self.path}'s {cells.columns[column]} is {found} in line {cells.index[row]:,}"
            raise self._error(f"{place}. {cure}") from None

    def _rows(self, exact_width: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number, and a cell for each column. Skips empty rows, comments and repeated headers."""
        line, width, separator = self._header_end, len(self.header), self.separator
        named = width if self._ragged else max(column for column, name in enumerate(self.header) if name) + 1
        lines: Iterator[str] = itertools.islice(self._lines(), line, None)
        if self._ragged:
            lines = (text for text in lines if text.endswith(("\n", "\r")) or text.count(separator) >= width - 1)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                line, cells = self._header_end + reader.line_num, list(map(str.strip, row))
                if not any(cells) or _as_header(cells, separator) == self.header:
                    continue
                short = len(cells) < named
                # A full row that begins with "#" is no comment: it may hold an episode's name, or "#N/A".
                if (short or separator == " ") and re.match(r"#(\s|$)", cells[0]):
                    continue
                if (short and not self._ragged) or any(cells[named:]) or (exact_width and len(cells) != width):
                    raise self._error(
                        f"{self.path} has {len(cells)} cell(s) in line {line:,}, but its header names {named}. Give "
                        f"each row one cell for each column, separate them by {separator!r} as the header does, "
                        "and quote any cell that holds one."
                    )
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
        except csv.Error as error:
            raise self._error(f"Cannot read {self.path} at line {line + 1:,}: {error}. Check its quotes.") from error

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE:
                        raise self._error(f"{self.path} must have lines of under {MAX_LINE:,} characters. Is it CSV?")
                    yield line
        except UnicodeDecodeError as error:
            raise self._error(f"{self.path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        except OSError as error:
            raise self._error(f"Cannot read {self.path}: {error.strerror}. Check the file.") from error


def _first_record(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells that begin in the first line, and how many lines they take: a quoted cell may hold line breaks.

    A quote that is never closed, as in a title, ends with its line.
    """
    for strict in True, False:
        reader = csv.reader(lines if strict else lines[:1], delimiter=separator, skipinitialspace=True, strict=strict)
        with suppress(csv.Error):
            return [cell.strip() for cell in next(reader, [])], reader.line_num
    return [], 1  # A cell is longer than the csv module allows, so this is no header.


def _as_header(cells: list[str], separator: str) -> list[str]:
    """Without the comment mark of `numpy.savetxt`, or the byte order mark of a file that was appended to another."""
    if cells and cells[0].startswith(("\ufeff", "#", "%")):
        cells = [cells[0].lstrip("\ufeff#% \t").strip('"'), *cells[1:]]
    # Between spaces, a comment mark is a cell of its own, above no column.
    return list(filter(None, cells)) if separator == " " else cells
