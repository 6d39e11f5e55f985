"""The leaves of an observation space, and the columns that each takes in a flat row."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import EnvError

MAX_NESTING = 16
MAX_FEATURES = 2**24
MIN_IMAGE_SIDE = 4


class Part(NamedTuple):
    """The columns `start:stop` of a flat observation, which hold an array of `shape` in row-major order."""

    name: str
    """The keys that lead to it, joined by dots; "observation" when it is the whole."""
    start: int
    stop: int
    kind: Literal["vector", "image", "binary"]
    shape: tuple[int, ...]
    channels_first: bool = False
    """Whether a 3-D image is (channels, height, width). A 2-D image is (height, width)."""
    low: float = 0.0
    """(x - low) / (high - low) brings an image into [0, 1], and leaves an unbounded one as it is."""
    high: float = 1.0


class Leaf:
    """Writes one array of an observation into its columns."""

    def __init__(self, space: Space[Any], path: tuple[Any, ...], start: int) -> None:
        self.space, self.path = space, path
        self.shape: tuple[int, ...] = space.shape or ()
        name = ".".join(map(str, path)) or "observation"
        self._counts = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            self._counts, self._first = counts, np.ravel(space.start).astype(np.int64)
            self._offsets = start + counts.cumsum() - counts
            width = int(counts.sum())
            self.part = Part(name, start, start + width, "binary", (width,))
        else:
            kind: Literal["vector", "binary"] = "vector" if isinstance(space, spaces.Box) else "binary"
            self.part = Part(name, start, start + int(np.prod(self.shape)), kind, self.shape)
            if isinstance(space, spaces.Box) and _looks_like_a_picture(space):
                self.part = _as_image(self.part, space)

    def pick(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise EnvError(
                f"The observation has no entry {self.part.name!r}, which its space declares. "
                "Return a dict for a Dict space and a tuple for a Tuple space, with every entry."
            ) from None
        return observation

    def array(self, value: Any) -> np.ndarray:
        try:
            return np.asarray(value, np.float32 if self._counts is None else np.float64)
        except (TypeError, ValueError) as error:
            raise EnvError(f"{self._subject} is not an array of numbers ({error}). {self._cure}") from None

    def check_shape(self, shape: tuple[int, ...], batch: tuple[int, ...]) -> None:
        expected = batch + self.shape
        # A lone number is accepted with or without an axis of its own.
        if shape != expected and not (self.shape in ((), (1,)) and shape in (batch, (*batch, 1))):
            raise EnvError(f"{self._subject} has shape {tuple(shape)}, not {expected}. {self._cure}")

    def write(self, values: np.ndarray | Tensor, rows: Any) -> None:
        """Fill this leaf's columns of the zeroed `rows`, (n, size), from `values`, (n, *shape)."""
        flat: Any = values.reshape(len(rows), -1)
        if self._counts is None:
            rows[:, self.part.start : self.part.stop] = flat
            return
        tables: Any = self._first, self._counts, self._offsets, np.arange(len(rows))[:, None]
        if isinstance(flat, Tensor):
            tables = [torch.as_tensor(table, device=flat.device) for table in tables]
        first, counts, offsets, row = tables
        index = flat - first
        valid = (index >= 0) & (index < counts) & (index % 1 == 0)
        if not valid.all():
            raise EnvError(f"{self._subject} holds {flat[~valid][0].item():g}. {self._cure}")
        rows[row, offsets + (index.long() if isinstance(index, Tensor) else index.astype(np.int64))] = 1.0

    @property
    def _subject(self) -> str:
        return f"The observation's entry {self.part.name!r}" if self.path else "The observation"

    @property
    def _cure(self) -> str:
        return f"Return values of its space, {self.space}, or correct observation_space."


def find_leaves(space: Space[Any], path: tuple[Any, ...] = (), start: int = 0) -> list[Leaf]:
    """The arrays in `space`, depth first in the space's own order, laid end to end from `start`."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        leaf = Leaf(space, path, start)
        if leaf.part.stop > MAX_FEATURES:
            raise EnvError(
                f"An observation would flatten to more than {MAX_FEATURES:,} numbers. "
                "Shrink it with a wrapper; a Discrete entry takes one number for each of its values."
            )
        return [leaf] if leaf.part.stop > start else []
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise EnvError(
            f"The observation space {space} is not supported. Use Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of them; a wrapper can convert it."
        )
    if len(path) == MAX_NESTING:
        raise EnvError(f"The observation space nests more than {MAX_NESTING} deep. Flatten it with a wrapper.")
    leaves: list[Leaf] = []
    for key, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        leaves += find_leaves(entry, (*path, key), leaves[-1].part.stop if leaves else start)
    return leaves


def _channels_first(shape: tuple[int, ...]) -> bool:
    if len(shape) == 2:
        return False
    # Pictures are often square, and otherwise have fewer channels than rows or columns.
    if (shape[0] == shape[1]) != (shape[1] == shape[2]) and shape[1] >= MIN_IMAGE_SIDE:
        return shape[1] == shape[2]
    return shape[0] < shape[2]


def _looks_like_a_picture(space: spaces.Box) -> bool:
    if len(space.shape) != 3 and (len(space.shape) != 2 or space.dtype != np.uint8):
        return False
    sides = space.shape[1:] if _channels_first(space.shape) else space.shape[:2]
    return min(sides) >= MIN_IMAGE_SIDE


def _as_image(part: Part, space: spaces.Box) -> Part:
    low, high = float(space.low.min()), float(space.high.max())
    if not 0 < high - low < 1e30:
        low, high = 0.0, 1.0
    return part._replace(kind="image", channels_first=_channels_first(space.shape), low=low, high=high)
