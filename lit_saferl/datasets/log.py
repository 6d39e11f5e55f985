"""What every dataset reader returns: each field as an array, not yet validated."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from lit_saferl.datasets.options import NAMES
from lit_saferl.errors import DatasetError
from lit_saferl.experience.memory_limits import free_bytes, gibibytes

REQUIRED = ("observation", "action", "reward", "cost")
FLAGS = ("terminated", "truncated", "done")
ENDINGS = (*FLAGS, "episode")
LABELS = ("episode", "env")
BLOCK_VALUES = 2**18
"""How many numbers are checked at a time, so that temporary arrays stay small."""
HEADROOM = 1.5
"""The free memory that reading asks for, as a multiple of the data's size."""


@dataclasses.dataclass
class Log:
    name: str
    """What messages call the data."""
    arrays: dict[str, np.ndarray]
    """By field, (n, ...) each. Flags are (n,) bool, `episode` and `env` have any type, and the rest are floats."""
    observation_space: Space[Any] | None = None
    action_space: Space[Any] | None = None
    action_repeat: int = 1
    omnisafe: bool = False
    """Whether it has the layout that OmniSafe's collector writes."""
    place: Callable[[int], str] = "row {:,}".format
    """Describes where a row is in the source, for error messages."""


def row_blocks(shape: tuple[int, ...]) -> list[slice]:
    step = max(1, BLOCK_VALUES // max(1, int(np.prod(shape[1:]))))
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


def same_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n,) bool: which rows of two (n, features) arrays agree, up to rounding."""
    return np.isclose(first, second, rtol=1e-4, atol=1e-6).all(axis=1)


def check_memory(name: str, size: float) -> None:
    """Refuse data of `size` bytes if it would not fit in the free memory."""
    free = free_bytes(torch.device("cpu"))
    if size * HEADROOM > free:
        raise DatasetError(
            f"{name} takes {gibibytes(size)} in memory and needs {gibibytes(size * HEADROOM)} free, but there is "
            f"{gibibytes(free)}. Use fewer episodes, or a machine with more memory."
        )


def check_fields(name: str, fields: Collection[str], present: Collection[str]) -> None:
    """Raise if a required field is not in `fields`. The message lists the names `present` in the data."""
    has = ", ".join(repr(each[:40]) for each in list(present)[:20]) + ", ..." * (len(present) > 20)
    for field in REQUIRED:
        if field not in fields:
            raise DatasetError(
                f"{name} has no {field} (under the names {', '.join(NAMES[field])}). It has: {has or 'nothing'}. "
                f"Add it, or say what it is called with reading.columns, as [{field}=NAME]."
            )
    if not any(field in fields for field in ENDINGS):
        raise DatasetError(
            f"{name} does not say where episodes end: it has none of {', '.join(ENDINGS)}. It has: {has}. "
            "Add one, or say what it is called with reading.columns, as [done=NAME]."
        )
