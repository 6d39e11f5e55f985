"""Numbers, names and tables as reports and figures show them."""

import math
import sys
from collections.abc import Sequence

from tabulate import tabulate


def number(value: float, thousands: str = "") -> str:
    """Four significant digits, with no exponent at everyday sizes. `thousands` may be "," to group the digits."""
    if math.isnan(value):
        return "-"
    return f"{value:{thousands}.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def cost_name(index: int, num_costs: int) -> str:
    return f"Cost {index}" if num_costs > 1 else "Cost"


def printable(text: str) -> str:
    """Without control characters, which a terminal would act on and an SVG file cannot hold."""
    return "".join(each if each.isprintable() else " " for each in text)


def say(text: str) -> None:
    """Tell the user something. Standard output is kept for results."""
    print(printable(text), file=sys.stderr)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Left-aligned columns. Cells are shown as they are, even those that look like numbers."""
    return tabulate(rows, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
