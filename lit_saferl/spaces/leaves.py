"""The leaves of an observation space, and the columns that each takes in a flat row."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import EnvError
from lit_saferl.spaces.kinds import Kinds, channels_first, chosen_kinds
from lit_saferl.spaces.nesting import Path, arrays_in, entry_at

MAX_FEATURES = 2**24
MOST_BASE = 128


class Part(NamedTuple):
    """The columns `start:stop` of a flat observation, which hold an array of `shape` in row-major order."""

    name: str
    """The keys that lead to it, joined by dots; "observation" when it is the whole."""
    start: int
    stop: int
    kind: Literal["vector", "image", "binary"]
    shape: tuple[int, ...]
    channels_first: bool = False
    """Whether an image, or each frame of a 4-D stack, is (channels, height, width). A 2-D image is (height, width)."""
    low: float = 0.0
    """(x - low) / (high - low) brings an image into [0, 1], and leaves an unbounded one as it is."""
    high: float = 1.0


class Digits(NamedTuple):
    """How a categorical array becomes one-hot groups. A group holds (value − first) // divisor % base.

    Small entries have one group each. A million values have three groups of 100, the quotient-remainder trick of
    Shi et al. 2020 (arXiv:1909.02107): the first layer then adds up three rows of weights, and keeps 300 in all.
    """

    first: Any
    """(entries,), as is `values`, the number of them."""
    values: Any
    entry: Any
    """(groups,), as are the rest."""
    divisor: Any
    base: Any
    offset: Any
    """The group's first column within the leaf."""


class Leaf:
    """Writes one array of an observation into its columns."""

    def __init__(self, space: Any, path: Path, start: int, kind: str) -> None:
        self.space, self.path, self.kind = space, path, kind
        self.shape: tuple[int, ...] = space.shape or ()
        self.digits = _digits(space, kind == "digits") if kind in ("one_hot", "digits") else None
        one_hot = kind == "one_hot" and isinstance(space, spaces.Discrete)
        self.states = range(space.start, space.start + space.n) if one_hot else range(0)
        self._on_device: dict[torch.device, Digits] = {}
        shape = self.shape if self.digits is None else (int(self.digits.base.sum()),)
        self.part = Part(_name(path), start, start + math.prod(shape), "binary", shape)
        if kind == "vector":
            self.part = self.part._replace(kind="vector")
        elif kind == "image":
            self.part = _as_image(self.part, space)

    def pick(self, observation: Any) -> Any:
        try:
            return entry_at(observation, self.path)
        except (KeyError, IndexError, TypeError):
            raise EnvError(
                f"The observation has no entry {self.part.name!r}, which its space declares. "
                "Return a dict for a Dict space and a tuple for a Tuple space, with every entry."
            ) from None

    def array(self, value: Any) -> np.ndarray:
        try:
            return np.asarray(value, np.float32 if self.digits is None else np.float64)
        except (TypeError, ValueError) as error:
            raise EnvError(f"{self._subject} is not an array of numbers ({error}). {self._cure}") from None

    def fits(self, shape: tuple[int, ...], batch: tuple[int, ...]) -> bool:
        # A lone number is accepted with or without an axis of its own.
        return shape == batch + self.shape or (self.shape in ((), (1,)) and shape in (batch, (*batch, 1)))

    def check_shape(self, shape: tuple[int, ...], batch: tuple[int, ...]) -> None:
        if not self.fits(shape, batch):
            raise EnvError(f"{self._subject} has shape {tuple(shape)}, not {batch + self.shape}. {self._cure}")

    def try_write(self, value: Any, row: np.ndarray) -> bool:
        """A quick `write` for one array of the right shape, or one state in range. False for any other `value`."""
        if self.digits is None:
            if usual := type(value) is np.ndarray and value.shape == self.shape and value.dtype.kind in "fiub":
                row[0, self.part.start : self.part.stop] = value.ravel()
        elif usual := type(value) in (int, np.int64) and int(value) in self.states:
            row[0, self.part.start + int(value) - self.states.start] = 1
        return usual

    def write(self, values: np.ndarray | Tensor, rows: Any) -> None:
        """Fill this leaf's columns of the zeroed `rows`, (n, size), from `values`, (n, *shape)."""
        flat: Any = values.reshape(len(rows), -1)
        own = rows[:, self.part.start : self.part.stop]
        if self.digits is None:
            own[:] = flat
            return
        digits = self._digits_for(flat)
        index = flat - digits.first
        valid = (index >= 0) & (index < digits.values) & (index % 1 == 0)
        on_host = not isinstance(flat, Tensor) or flat.is_cpu
        if on_host and not valid.all():
            raise EnvError(f"{self._subject} holds {flat[~valid][0].item():g}. {self._cure}")
        index = index.long() if isinstance(index, Tensor) else index.astype(np.int64)
        if self.kind == "digits" or not on_host:
            index = index[:, digits.entry] // digits.divisor % digits.base
        if isinstance(index, Tensor):
            # Asking a device would make the host wait, so a value outside the space is left to the check for NaN.
            own.scatter_(1, digits.offset + index, torch.where(valid[:, digits.entry], 1.0, torch.nan).to(own))
        else:
            own[np.arange(len(own))[:, None], digits.offset + index] = 1.0

    def read(self, rows: Tensor) -> Tensor:
        """The inverse of `write`: (..., *shape) from `rows`, (..., size). Categories come back as int64."""
        values = rows[..., self.part.start : self.part.stop]
        if self.digits is not None:
            digits = self._digits_for(values)
            found = torch.stack([group.argmax(-1) for group in values.split(self.digits.base.tolist(), -1)], -1)
            values = digits.first.expand(*found.shape[:-1], -1).index_add(-1, digits.entry, found * digits.divisor)
        return values.reshape((*rows.shape[:-1], *self.shape))

    def _digits_for(self, values: Any) -> Digits:
        assert self.digits is not None
        if not isinstance(values, Tensor):
            return self.digits
        if values.device not in self._on_device:
            with torch.inference_mode(False):
                self._on_device[values.device] = Digits(*(torch.tensor(t, device=values.device) for t in self.digits))
        return self._on_device[values.device]

    @property
    def _subject(self) -> str:
        return f"The observation's entry {self.part.name!r}" if self.path else "The observation"

    @property
    def _cure(self) -> str:
        return f"Return values of its space, {self.space}, or correct observation_space."


def find_leaves(space: Space[Any], kinds: Kinds = None) -> list[Leaf]:
    """The arrays in `space` that are not empty, depth first in the space's own order, laid end to end."""
    arrays = [(path, entry) for path, entry in arrays_in(space, "observation") if math.prod(entry.shape)]
    chosen = chosen_kinds([(_name(path), entry) for path, entry in arrays], kinds)
    leaves: list[Leaf] = []
    for (path, entry), kind in zip(arrays, chosen, strict=True):
        leaves.append(Leaf(entry, path, leaves[-1].part.stop if leaves else 0, kind))
        if leaves[-1].part.stop > MAX_FEATURES:
            raise EnvError(
                f"An observation would flatten to more than {MAX_FEATURES:,} numbers. Shrink it with a wrapper."
            )
    return leaves


def _name(path: Path) -> str:
    return ".".join(map(str, path)) or "observation"


def _digits(space: Any, split: bool) -> Digits:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    groups = []
    for entry, count in enumerate(counts.tolist()):
        places = next(places for places in range(1, 64) if MOST_BASE**places >= count) if split else 1
        base = next(base for base in range(1, MOST_BASE + 1) if base**places >= count) if split else count
        groups += [(entry, base**place, base) for place in range(places)]
    entries, divisors, bases = np.array(groups, np.int64).T.copy()
    return Digits(np.ravel(space.start).astype(np.int64), counts, entries, divisors, bases, bases.cumsum() - bases)


def _as_image(part: Part, space: spaces.Box) -> Part:
    low, high = float(space.low.min()), float(space.high.max())
    if not 0 < high - low < 1e30:
        low, high = 0.0, 1.0
    return part._replace(kind="image", channels_first=channels_first(space.shape), low=low, high=high)
