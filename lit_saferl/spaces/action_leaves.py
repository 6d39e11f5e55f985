"""The arrays of an action space, and how a policy produces each: as choices, or as continuous numbers."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from lit_saferl.spaces.nesting import Path, arrays_in

MOST_CHOICES_IN_A_BOX = 32
"""An integer Box with more values than this in a dimension is a continuous action that is rounded."""
LARGEST_WHOLE = 2**53
"""Beyond this a float64 cannot hold every integer."""


class ActionLeaf(NamedTuple):
    path: Path
    space: Any
    columns: slice
    """Its place in a flat action."""
    low: np.ndarray
    """(size,) float64, as is `high`."""
    high: np.ndarray
    whole: bool
    """Whether its values are integers."""
    discrete: bool
    """Whether each of its numbers is a categorical choice."""

    @property
    def counts(self) -> list[int]:
        """The number of choices in each of its heads."""
        return (self.high - self.low + 1).astype(np.int64).tolist() if self.discrete else []


def find_action_leaves(space: Space[Any]) -> list[ActionLeaf]:
    leaves, start = [], 0
    for path, entry in arrays_in(space, "action"):
        low, high = (np.ravel(bound).astype(np.float64) for bound in _bounds(entry))
        whole = not np.issubdtype(entry.dtype, np.floating)
        discrete = whole and (not isinstance(entry, spaces.Box) or bool((high - low < MOST_CHOICES_IN_A_BOX).all()))
        if whole:
            low, high = (bound.clip(-LARGEST_WHOLE, LARGEST_WHOLE) for bound in (low, high))
        leaves.append(ActionLeaf(path, entry, slice(start, start := start + len(low)), low, high, whole, discrete))
    return leaves


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(size := math.prod(space.shape)), np.ones(size)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, np.asarray(space.start, np.int64) + counts - 1
