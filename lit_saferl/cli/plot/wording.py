"""Numbers and names as the figure and the table show them."""

import math

SOURCES = {
    "report": "final report",
    "evaluation": "evaluation episodes",
    "training": "training episodes",
    "estimate": "estimates from the dataset",
}


def number(value: float) -> str:
    """Four significant digits, with no exponent at everyday sizes."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def printable(text: str) -> str:
    """With no control characters, which would steer a terminal or spoil an SVG file."""
    return "".join(each if each.isprintable() else " " for each in text)


def count_runs(count: int) -> str:
    return f"{count} run{'s' * (count != 1)}"


def cost_name(cost: int, costs: int) -> str:
    return f"Cost {cost}" if costs > 1 else "Cost"


def time_unit(seconds: float) -> tuple[float, str]:
    """The seconds in the unit that suits this span, and its name."""
    return (3600, "hours") if seconds > 7200 else (60, "minutes") if seconds > 180 else (1, "seconds")
