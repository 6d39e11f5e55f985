"""The header and rows of a CSV log, as spreadsheets save one."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from lit_saferl.datasets.csv_columns import find_columns, resemblance
from lit_saferl.datasets.reading import Reading
from lit_saferl.errors import DatasetError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_LINE = 2**20
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


class Table:
    """The header is the line, under the separator, that names the most fields."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        top = list(itertools.islice(self._lines(), MAX_TITLE_LINES + 1))
        if not any(line.strip() for line in top):
            raise DatasetError(f"{path} is empty. It needs a header, and a row for each step.")

        def merit(choice: tuple[int, str]) -> tuple[int, int]:
            cells = _cells(top[choice[0]], choice[1])
            return resemblance(cells, reading), sum(bool(cell) and not _NUMBER.fullmatch(cell) for cell in cells)

        self._titles, self.separator = max(itertools.product(range(len(top)), SEPARATORS), key=merit)
        self.header = _cells(top[self._titles], self.separator)
        self.fields = find_columns(str(path), self.header, reading)
        self.used = sorted({column for columns in self.fields.values() for column in columns})
        for number, line in enumerate(top[: self._titles], 1):
            cells = _cells(line, self.separator)
            if 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(self.used):
                raise DatasetError(
                    f"{path} has a row of numbers in line {number}, above its header in line {self._titles + 1}. "
                    "Move the header up, or remove that row."
                )

    def most_rows(self) -> int:
        with self.path.open("rb") as file:
            chunks = iter(lambda: file.read(MAX_LINE), b"")
            return sum(each.count(b"\n") + each.count(b"\r") - each.count(b"\r\n") for each in chunks)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells. Empty rows and repeats of the header are left out."""
        lines = itertools.islice(self._lines(), self._titles + 1, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        named = max(column for column, name in enumerate(self.header) if name) + 1
        # Where the last column is a note, an empty cell too many or too few may hide a shift of the others.
        exact = named - 1 not in self.used
        line, width, first = self._titles + 1, len(self.header), self.used[0]
        suspect = ("", self.header[first])
        try:
            for row in reader:
                line = self._titles + 1 + reader.line_num
                if len(row) == named == width and row[first].strip() not in suspect:
                    yield line, row
                    continue
                cells = list(map(str.strip, row))
                if not any(cells) or cells == self.header:
                    continue
                if len(cells) < named or any(cells[named:]) or (exact and len(cells) != width):
                    raise DatasetError(
                        f"{self.path} has {len(cells)} cell(s) in line {line:,}, but its header names {named}. Give "
                        f"each row one cell for each column, and quote any cell that holds {self.separator!r}."
                    )
                yield line, cells
        except csv.Error as error:
            raise DatasetError(f"Cannot read {self.path} after line {line:,}: {error}. Check its quotes.") from error

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                while line := file.readline(MAX_LINE):
                    if len(line) == MAX_LINE or "\0" in line:
                        raise DatasetError(
                            f"{self.path} is not UTF-8 text in lines of under {MAX_LINE:,} characters. "
                            "Save it as CSV UTF-8."
                        )
                    yield line
        except UnicodeDecodeError as error:
            raise DatasetError(f"{self.path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        except OSError as error:
            raise DatasetError(f"Cannot read {self.path}: {error.strerror}. Check the file.") from error


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # A cell past the module's limit, which no header has.
        return []
