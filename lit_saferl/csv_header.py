"""What the readers of datasets and of metrics both need to find a CSV file's header."""

import csv
from collections.abc import Sequence
from contextlib import suppress

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_HEADER_LINES = 1000


def first_record(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells that begin in the first line, and how many lines they take: a quoted cell may hold line breaks.

    A quote that is not closed properly, as in a title, ends with its line.
    """
    for strict in True, False:
        reader = csv.reader(lines if strict else lines[:1], delimiter=separator, skipinitialspace=True, strict=strict)
        with suppress(csv.Error):
            return [cell.strip() for cell in next(reader)], reader.line_num
    return [], 1  # A cell past the module's limit, which no header has.


def uncommented(cells: Sequence[str]) -> list[str]:
    """Without the comment mark that `numpy.savetxt` and others put before a header's first name."""
    if not cells or not cells[0].lstrip("\ufeff").startswith(("#", "%")):
        return [cell.lstrip("\ufeff") for cell in cells[:1]] + list(cells[1:])  # Joined files have a mark each.
    return [cells[0].lstrip("\ufeff#% \t").strip('"'), *cells[1:]]
