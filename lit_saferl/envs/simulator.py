"""The interface between the adapter and whatever steps the copies of an environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np


class Start(NamedTuple):
    """What a reset shows. There is one row for each copy that was reset, in the order asked."""

    observation: np.ndarray
    """(reset copies, features), flat."""
    mask: np.ndarray | None = None
    """(reset copies, choices) bool."""


class Outcome(NamedTuple):
    """What one raw step gave. There is one row for each copy that was stepped, in the order asked."""

    observation: np.ndarray
    """(stepped copies, features), flat: the true successor, even at an episode's end."""
    reward: np.ndarray
    """(stepped copies, rewards)."""
    cost: np.ndarray
    """(stepped copies, constraints)."""
    terminated: np.ndarray
    """(stepped copies,) bool."""
    truncated: np.ndarray
    """(stepped copies,) bool. The adapter adds the time limit."""
    mask: np.ndarray | None = None
    """(stepped copies, choices) bool."""
    infos: Sequence[Mapping[str, Any]] | None = None
    """Each stepped copy's `info`, where it has one."""


class Simulator(ABC):
    """Copies of one environment, stepped together. It never resets a copy unasked.

    The arrays that it returns belong to the caller: a later step does not overwrite them.
    """

    num_envs: int
    observation_space: gymnasium.Space[Any]
    """One copy's."""
    action_space: gymnasium.Space[Any]
    """One copy's."""
    max_episode_steps: int | None = None
    threads: int = 1
    """How many threads a step may use. Results never depend on it."""
    cost_source: str = "the built-in task"
    """Where the cost comes from, in words; known after the first step."""

    @abstractmethod
    def reset(self, copies: np.ndarray, seeds: Sequence[int] | None = None) -> Start:
        """Begin an episode in the `copies` (ascending indices), reseeding each if `seeds` are given."""

    @abstractmethod
    def step(self, copies: np.ndarray, actions: np.ndarray) -> Outcome:
        """Step the `copies` (ascending indices) by `actions`, (len(copies), *action shape)."""

    def state_dict(self) -> dict[str, Any] | None:
        """All that later steps depend on, as NumPy arrays and builtins; None if it cannot be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue, bit for bit, from what `state_dict` gave."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release processes, threads and windows. Safe to call twice."""
