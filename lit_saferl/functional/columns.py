"""Metrics as flat rows."""

from collections.abc import Mapping

from torch import Tensor


def columns(metrics: Mapping[str, Tensor | float]) -> dict[str, float]:
    """Plain numbers by name. A tensor with several entries gets a column each: `name/0`, `name/1`."""
    row: dict[str, float] = {}
    for name, value in metrics.items():
        values = value.flatten().tolist() if isinstance(value, Tensor) else [value]
        names = [name] if len(values) == 1 else [f"{name}/{index}" for index in range(len(values))]
        row.update(zip(names, values, strict=True))
    return row
