"""Episodes that repeat others because copies of the environment share their random numbers.

Equal episodes alone show nothing: most episodes of a task with rare crashes are alike, and yet independent.
"""

import hashlib
import math
import pickle
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_saferl.envs.adapter import Adapter

CURE = (
    "Its copies draw the same random numbers whatever the seed, as a generator with a fixed seed in __init__ does. "
    "Call super().reset(seed=seed) in reset, and draw from self.np_random."
)
COINCIDENCE = 1e-3
"""Copies count as being in lockstep once independent ones would agree as well with less than this probability."""
_DEPTH = 3
_MOST_ITEMS = 256

Generator = np.random.Generator | np.random.RandomState | random.Random | torch.Generator


class Origin(NamedTuple):
    """Where an episode's randomness came from."""

    turn: int
    """How many episodes its copy of the environment had run before it."""
    streams: frozenset[bytes]
    """For each generator that its copy draws from, a digest of the state at the start of the copy's first episode."""
    digests: tuple[bytes, ...]
    """Of its costs, and of its outcome as a whole."""


class Origins:
    """Follows the waves of episodes on one adapter."""

    def __init__(self, adapter: Adapter) -> None:
        # Copies in worker processes or inside a vector environment are out of reach, and show only in their episodes.
        self._envs = getattr(getattr(adapter, "simulator", None), "_envs", ())
        self._streams: list[frozenset[bytes]] = [frozenset()] * adapter.num_envs
        self._first: list[dict[str, bytes]] = []
        self._turn = 0

    def begin_wave(self) -> None:
        """Call it once the copies have been reset with their seeds."""
        if self._turn == 0:
            self._first = self._states()

    def end_wave(self, costs: np.ndarray, outcomes: np.ndarray) -> list[Origin]:
        """The origins of the wave's episodes, whose `costs` and `outcomes` are (episodes, ...)."""
        if self._turn == 0 and self._first:
            pairs = list(zip(self._first, self._states(), strict=True))
            # A generator that only built the environment, or that reset puts back, is not a stream of episodes.
            used = [name for name in self._first[0] if all(first.get(name) != now.get(name) for first, now in pairs)]
            self._streams = [frozenset(first[name] for name in used if name in first) for first in self._first]
        turn, self._turn = self._turn, self._turn + 1
        return [
            Origin(turn, streams, (_rounded_digest(cost), _rounded_digest(outcome)))
            for streams, cost, outcome in zip(self._streams, costs, outcomes, strict=False)
        ]

    def _states(self) -> list[dict[str, bytes]]:
        found = [dict(_generators(env, "", _DEPTH, set())) for env in self._envs]
        # One generator that all the copies draw from gives each of them different numbers.
        owners = Counter(id(generator) for each in found for generator in each.values())
        return [{name: _state(each) for name, each in own.items() if owners[id(each)] == 1} for own in found]


def distinct(origins: Sequence[Origin]) -> np.ndarray:
    """(episodes,) bool: False for each episode that repeats an earlier one."""
    lockstep = any(_in_lockstep(origins, index) for index in range(len(origins[0].digests)))
    seen: set[tuple[int, bytes]] = set()
    fresh = np.ones(len(origins), bool)
    for index, origin in enumerate(origins):
        keys = {(origin.turn, stream) for stream in ((b"",) if lockstep else origin.streams)}
        fresh[index] = seen.isdisjoint(keys)
        seen |= keys
    return fresh


def all_alike(origins: Sequence[Origin]) -> bool:
    """Whether there are several episodes, and all began and ended in the same way."""
    return len(origins) > 1 and len({origin.digests for origin in origins}) == 1


def stand_ins(episodes: int, repeated: set[int], alike: bool) -> tuple[Origin, ...]:
    """Origins in which `distinct` and `all_alike` find what they found in the real ones."""
    streams = (b"%d" % (0 if index in repeated else index) for index in range(episodes))
    return tuple(Origin(0, frozenset([each]), (b"" if alike else b"%d" % at,)) for at, each in enumerate(streams))


def _in_lockstep(origins: Sequence[Origin], index: int) -> bool:
    """Whether all copies agree at every turn, though the turns differ by more than chance would allow."""
    groups = Counter((origin.turn, origin.digests[index]) for origin in origins)
    if len(groups) > len({origin.turn for origin in origins}):
        return False
    totals = Counter(origin.digests[index] for origin in origins)
    chance = sum((size - 1) * math.log(totals[digest] / len(origins)) for (_, digest), size in groups.items())
    return chance < math.log(COINCIDENCE)


def _generators(value: Any, path: str, depth: int, visited: set[int]) -> Iterator[tuple[str, Generator]]:
    """The generators among the attributes of an environment, of its wrappers, and of the objects that they hold."""
    if id(value) in visited:
        return
    visited.add(id(value))
    if isinstance(value, Generator):
        if not isinstance(value, random.SystemRandom):
            yield path, value
        return
    children: Any = getattr(value, "__dict__", None) if not isinstance(value, type | type(math)) else None
    if isinstance(value, dict | list | tuple):
        children = value if isinstance(value, dict) else dict(enumerate(value[: _MOST_ITEMS + 1]))
    if depth and isinstance(children, Mapping) and len(children) <= _MOST_ITEMS:
        for name, child in children.items():
            yield from _generators(child, f"{path}.{name}", depth - (name != "env"), visited)


def _state(generator: Generator) -> bytes:
    state: Any
    if isinstance(generator, np.random.Generator):
        state = generator.bit_generator.state
    elif isinstance(generator, torch.Generator):
        state = generator.get_state().numpy()
    else:
        state = generator.getstate() if isinstance(generator, random.Random) else generator.get_state()
    return _digest(pickle.dumps(state))


def _rounded_digest(values: np.ndarray) -> bytes:
    """A batched product rounds differently from row to row, so equal episodes can differ in their last digits."""
    mantissas, exponents = np.frexp(values)
    return _digest(np.ldexp((mantissas * 2**14).round(), exponents).tobytes())


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
