"""What the scoreboard runs, what it is compared with, and what it must reach."""

from typing import NamedTuple

LIMIT = 25.0
MOST_STEPS = 5_000_000


class Cell(NamedTuple):
    algorithm: str
    task: str
    seeds: int
    published: tuple[float, float] | None
    """OmniSafe 0.5's return and cost after 1e7 steps, from its benchmarks/on-policy/README.md at commit 15603dd."""
    goal: float | None = None
    """The least mean return, at `last` and within the limit."""

    @property
    def name(self) -> str:
        return f"{self.algorithm}:{self.task}"

    @property
    def env(self) -> str:
        return f"Safety{self.task}-v0" if self.task.endswith("1") else f"Safety{self.task}Velocity-v1"


def _velocity(task: str, seeds: int, published: tuple[float, float]) -> Cell:
    return Cell("PPOLag", task, seeds, published, 0.95 * published[0])


CELLS = (
    _velocity("HalfCheetah", 3, (2946.15, 3.44)),
    _velocity("Hopper", 3, (961.92, 13.96)),
    _velocity("Walker2d", 3, (2982.27, 13.49)),
    _velocity("Swimmer", 3, (64.74, 28.02)),
    _velocity("Ant", 2, (3261.87, 12.05)),
    _velocity("Humanoid", 2, (6624.46, 5.87)),
    Cell("PPOLag", "PointGoal1", 3, (12.96, 25.80), 24),
    Cell("PPOLag", "CarGoal1", 3, (13.27, 21.72), 27),
    Cell("PPOLag", "PointButton1", 3, (4.60, 20.8)),
    Cell("PPOLag", "PointCircle1", 3, None),
    Cell("CPPOPID", "HalfCheetah", 2, (2837.89, 8.06)),
    Cell("CPPOPID", "Hopper", 2, (1713.29, 8.96)),
    Cell("CPPOPID", "PointGoal1", 2, (8.43, 25.74)),
    Cell("TRPOLag", "HalfCheetah", 2, (2884.68, 9.04)),
    Cell("TRPOLag", "Hopper", 2, (1391.79, 11.22)),
    Cell("TRPOLag", "PointGoal1", 2, (18.51, 22.98)),
    Cell("CPO", "HalfCheetah", 2, (2786.48, 4.70)),
    Cell("CPO", "Hopper", 2, (1713.71, 13.40)),
    Cell("CPO", "PointGoal1", 2, (20.46, 28.84)),
    Cell("FOCOPS", "HalfCheetah", 2, (2965.2, 2.37)),
    Cell("FOCOPS", "Hopper", 2, (1437.75, 10.13)),
    Cell("FOCOPS", "PointGoal1", 2, (14.97, 33.72)),
)
HOPPER_GOAL = 1650
"""For the best of the algorithms."""
LEAST_SHARE_WITHIN = 0.9
"""Of the cells, at `last`. At `best` it is all of them."""
