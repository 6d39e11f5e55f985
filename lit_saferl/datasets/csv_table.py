"""The header and rows of a CSV log, as spreadsheets save one."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lit_saferl.csv_header import MAX_HEADER_LINES, MAX_TITLE_LINES, SEPARATORS, first_record, uncommented
from lit_saferl.datasets.csv_columns import find_columns, resemblance
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import DatasetError

MAX_LINE = 2**20
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


class Table:
    """The header is the record, under the separator, that names the most fields."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        top = list(itertools.islice(self._lines(), MAX_TITLE_LINES + 1))
        if not any(line.strip() for line in top):
            raise DatasetError(f"{path} is empty. It needs a header, and a row for each step.")
        starts = range(len(top))
        if any('"' in line for line in top):
            top = list(itertools.islice(self._lines(), MAX_TITLE_LINES + MAX_HEADER_LINES))

        def merit(choice: tuple[int, str]) -> tuple[int, ...]:
            cells, span = _header(top[choice[0] :], choice[1])
            names = [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]
            # Names may hold spaces, so those separate cells only where nothing else does as well.
            return resemblance(names, reading), choice[1] != " ", len(names) > 1 and span > 1, len(names)

        titles, self.separator = max(itertools.product(starts, SEPARATORS + " "), key=merit)
        self.header, span = _header(top[titles:], self.separator)
        self._above = titles + span
        self.fields = find_columns(str(path), self.header, reading)
        self.used = {column for field, columns in self.fields.items() if field != "time" for column in columns}
        for number, line in enumerate(top[:titles], 1):
            cells, _ = first_record([line], self.separator)
            numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
            if 2 * numbers > len(self.used) and not line.startswith("#"):
                raise DatasetError(
                    f"{path} has a row of numbers in line {number}, above its header in line {titles + 1}. "
                    "Move the header up, or remove that row."
                )

    def most_rows(self) -> int:
        with self.path.open("rb") as file:
            chunks = iter(lambda: file.read(MAX_LINE), b"")
            return sum(each.count(b"\n") + each.count(b"\r") - each.count(b"\r\n") for each in chunks)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells. Empty rows, comments and repeats of the header are left out."""
        # Nordic spreadsheets write the typographic minus sign.
        lines = (line.replace("\N{MINUS SIGN}", "-") for line in itertools.islice(self._lines(), self._above, None))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        named = max(column for column, name in enumerate(self.header) if name) + 1
        # Where the last column is a note, an empty cell too many or too few may hide a shift of the others.
        exact = named - 1 not in self.used
        line, width, first = self._above, len(self.header), min(self.used)
        suspect, marks = ("", self.header[first]), ("#", "%", "\ufeff")
        try:
            for row in reader:
                line = self._above + reader.line_num
                if len(row) == named == width and row[first].strip() not in suspect and not row[0].startswith(marks):
                    yield line, row
                    continue
                cells = list(map(str.strip, row))
                if not any(cells) or _names(cells, self.separator) == self.header:
                    continue
                # A full row may begin with "#" too, as an episode's name or a spreadsheet's "#N/A".
                if re.match(r"#(\s|$)", cells[0]) and (len(cells) < named or self.separator == " "):
                    continue
                if len(cells) < named or any(cells[named:]) or (exact and len(cells) != width):
                    raise DatasetError(
                        f"{self.path} has {len(cells)} cell(s) in line {line:,}, but its header names {named}. Give "
                        f"each row one cell for each column, separate them by {self.separator!r} as the header does, "
                        "and quote any cell that holds one."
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


def _header(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    cells, span = first_record(lines, separator)
    return _names(cells, separator), span


def _names(cells: Sequence[str], separator: str) -> list[str]:
    names = uncommented(cells)
    # Between spaces, a comment mark is a cell of its own, above no column.
    return list(filter(None, names)) if separator == " " else names
