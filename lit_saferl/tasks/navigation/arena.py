"""What stands in each task's arena, and where it is put."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from lit_saferl.errors import EnvError

ROBOT_KEEP_OUT = 0.4

_TRIES = 100
_LAYOUT_ATTEMPTS = 10_000
_GOAL_DRAWS = 10_000


@dataclass(frozen=True)
class Group:
    """Objects of one kind, which share a lidar."""

    name: str
    count: int
    size: float
    """A radius, or half of a cube's side."""
    keep_out: float
    body: Literal["none", "fixed", "free"] = "none"
    height: float = 0.0
    """Of its centre at the start."""
    density: float = 0.001

    @property
    def radius(self) -> float:
        """No part of one is further than this from its centre, in the plane, however it lies."""
        if self.body != "free":
            return self.size
        half_width = 1.5 * self.size if self.name == "box" else self.size
        return float(np.sqrt(2 * half_width**2 + self.size**2))


class Arena:
    """The objects of one task, numbered in the order of their lidars.

    A task has at most one group of fixed bodies and one of free bodies.
    """

    def __init__(self, extent: float, groups: Sequence[Group]) -> None:
        self.extent = extent
        self.groups = {group.name: group for group in groups if group.count}
        counts = [group.count for group in self.groups.values()]
        self.count = sum(counts)
        self.channel = np.repeat(np.arange(len(counts)), counts)
        self.keep_out = np.repeat([group.keep_out for group in self.groups.values()], counts)
        stops = np.cumsum(counts).tolist()
        self.columns = {
            name: slice(stop - count, stop) for name, count, stop in zip(self.groups, counts, stops, strict=True)
        }
        self.fixed, self.fixed_columns = self._group_with("fixed")
        self.free, self.free_columns = self._group_with("free")

    def _group_with(self, body: str) -> tuple[Group, slice]:
        for name, group in self.groups.items():
            if group.body == body:
                return group, self.columns[name]
        return Group("nothing", 0, 0.0, 0.0), slice(0, 0)

    def draw_layout(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The robot's place, (2,), and the objects', (objects, 2), each clear of the others."""
        keep_out = np.append(ROBOT_KEEP_OUT, self.keep_out)
        places = np.empty((len(keep_out), 2))
        for _ in range(_LAYOUT_ATTEMPTS):
            for index, own in enumerate(keep_out):
                place = self._draw_clear(generator, own, places[:index], keep_out[:index])
                if place is None:
                    break
                places[index] = place
            else:
                return places[0], places[1:]
        raise EnvError(f"The objects did not fit the arena in {_LAYOUT_ATTEMPTS} attempts. Try another seed.")

    def draw_goal(self, generator: np.random.Generator, robot: np.ndarray, places: np.ndarray) -> np.ndarray | None:
        """A place for the goal that is clear of the robot and the other objects; None if none is found."""
        goal = self.columns["goal"].start
        # The robot takes the old goal's row, as the old goal is in nobody's way.
        others, keep_out = places.copy(), self.keep_out.copy()
        others[goal], keep_out[goal] = robot, ROBOT_KEEP_OUT
        for _ in range(_GOAL_DRAWS // _TRIES):
            place = self._draw_clear(generator, self.keep_out[goal], others, keep_out)
            if place is not None:
                return place
        return None

    def _draw_clear(
        self, generator: np.random.Generator, own: float, others: np.ndarray, keep_out: np.ndarray
    ) -> np.ndarray | None:
        tries = generator.uniform(own - self.extent, self.extent - own, (_TRIES, 2))
        clear = (cdist(others, tries) >= (own + keep_out)[:, None]).all(axis=0)
        return tries[clear.argmax()] if clear.any() else None
