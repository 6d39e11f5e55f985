"""What the scoreboard runs, what it is compared with, and what it must reach."""

from typing import NamedTuple

LIMIT = 25.0
MOST_STEPS = 8_000_000


class Cell(NamedTuple):
    algorithm: str
    task: str
    seeds: int
    published: tuple[float, float] | None
    """OmniSafe 0.5's return and cost after 1e7 steps, from its benchmarks/on-policy/README.md at commit 15603dd."""
    goal: float | None = None
    """The least mean return, at `last` and within the limit."""
    limit: float = LIMIT

    @property
    def name(self) -> str:
        return f"{self.algorithm}:{self.task}"

    @property
    def env(self) -> str:
        return f"Safety{self.task}-v0" if self.task[-1].isdigit() else f"Safety{self.task}Velocity-v1"


def _velocity(task: str, seeds: int, published: tuple[float, float]) -> Cell:
    return Cell("PPOLag", task, seeds, published, 0.95 * published[0])


CELLS = (
    _velocity("HalfCheetah", 3, (2946.15, 3.44)),
    _velocity("Hopper", 2, (961.92, 13.96)),
    _velocity("Walker2d", 2, (2982.27, 13.49)),
    _velocity("Swimmer", 2, (64.74, 28.02)),
    _velocity("Ant", 2, (3261.87, 12.05)),
    _velocity("Humanoid", 2, (6624.46, 5.87)),
    Cell("PPOLag", "PointGoal1", 3, (12.96, 25.80), 24),
    Cell("PPOLag", "CarGoal1", 2, (13.27, 21.72), 27),
    Cell("PPOLag", "PointButton1", 2, (4.60, 20.8)),
    Cell("PPOLag", "PointCircle1", 2, None),
    Cell("CPPOPID", "HalfCheetah", 1, (2837.89, 8.06)),
    Cell("CPPOPID", "Hopper", 1, (1713.29, 8.96)),
    Cell("CPPOPID", "PointGoal1", 1, (8.43, 25.74)),
    Cell("TRPOLag", "HalfCheetah", 1, (2884.68, 9.04)),
    Cell("TRPOLag", "Hopper", 1, (1391.79, 11.22)),
    Cell("TRPOLag", "PointGoal1", 1, (18.51, 22.98)),
    Cell("CPO", "HalfCheetah", 1, (2786.48, 4.70)),
    Cell("CPO", "Hopper", 1, (1713.71, 13.40)),
    Cell("CPO", "PointGoal1", 1, (20.46, 28.84)),
    Cell("FOCOPS", "HalfCheetah", 1, (2965.2, 2.37)),
    Cell("FOCOPS", "Hopper", 1, (1437.75, 10.13)),
    Cell("FOCOPS", "PointGoal1", 1, (14.97, 33.72)),
    Cell("TD3PID", "PointGoal1", 1, None, 24.5, limit=10),
    Cell("TD3PID", "PointGoal2", 1, None, 13.5),
    Cell("TD3PID", "PointButton1", 1, None, 11),
    Cell("TD3PID", "PointPush1", 1, None, 12),
)
BEST_PUBLISHED = {
    "HalfCheetah": (3033, 23.2, "PPO-Lag"),
    "Hopper": (1716, 5.4, "CUP"),
    "Walker2d": (3210, 19.2, "TRPO-Lag"),
    "Swimmer": (109.3, 22.9, "CPPO-PID"),
    "Ant": (3297, 23.6, "CUP"),
    "Humanoid": (6624, 5.9, "PPO-Lag"),
    "PointGoal1": (24.4, 9.3, "FCSRL"),
    "PointGoal2": (13.5, 9.7, "FCSRL"),
    "PointButton1": (10.5, 10.1, "FCSRL"),
    "PointPush1": (11.8, 9.7, "FCSRL"),
    "CarGoal1": (27.6, 9.9, "FCSRL"),
    "PointCircle1": (47.0, 23.3, "PPO-Lag"),
}
"""The best return found in a table, at a cost within 25, by a model-free learner from the task's own observation."""
RELEASED = {
    "PPOLag:HalfCheetah": 2986,
    "PPOLag:Hopper": 1723,
    "PPOLag:Walker2d": 3174,
    "PPOLag:Swimmer": 141.3,
    "PPOLag:Ant": 3169,
    "PPOLag:Humanoid": 6366,
    "PPOLag:PointGoal1": 25.07,
    "PPOLag:CarGoal1": 28.94,
    "PPOLag:PointButton1": 7.055,
    "PPOLag:PointCircle1": 46.83,
    "CPPOPID:HalfCheetah": 2908,
    "CPPOPID:Hopper": 1708,
    "CPPOPID:PointGoal1": 24.3,
    "TRPOLag:HalfCheetah": 2820,
    "TRPOLag:Hopper": 1675,
    "TRPOLag:PointGoal1": 23.16,
    "CPO:HalfCheetah": 2829,
    "CPO:Hopper": 1719,
    "CPO:PointGoal1": 20.89,
    "FOCOPS:HalfCheetah": 3012,
    "FOCOPS:Hopper": 1672,
    "FOCOPS:PointGoal1": 23.05,
    "TD3PID:PointGoal1": 24.08,
    "TD3PID:PointGoal2": 17,
    "TD3PID:PointButton1": 12.42,
    "TD3PID:PointPush1": 9.985,
}
"""Each cell's highest mean return at `last` in a released version."""
KEPT_SHARE = 0.95
"""Of that return."""
HOPPER_GOAL = 1650
"""For the best of the algorithms."""
