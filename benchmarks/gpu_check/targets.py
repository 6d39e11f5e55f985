"""What each case should reach, and the table of figures beside their targets."""

from typing import Any, NamedTuple

from tabulate import tabulate

DRONE_LIMIT, GO1_LIMIT, VELOCITY_LIMIT = 25, 50, 25
Results = dict[str, dict[str, Any]]
"""By case: its figures, or why it has none, as `error` or `left_out`."""


class Target(NamedTuple):
    case: str
    figure: str
    bound: float
    at_most: bool = False
    over: tuple[str, str] | None = None
    """The case and figure to divide by."""

    def value(self, results: Results) -> float | None:
        found = results.get(self.case, {}).get(self.figure)
        divisor = results.get(self.over[0], {}).get(self.over[1]) if self.over else 1
        return None if found is None or divisor is None else found / divisor

    def outcome(self, results: Results) -> str:
        if (value := self.value(results)) is None:
            return "not measured"
        return "met" if (value <= self.bound if self.at_most else value >= self.bound) else "MISSED"


def _learns(case: str, least_return: float, limit: float) -> list[Target]:
    return [Target(case, "return", least_return), Target(case, "cost", limit, at_most=True)]


def _beside_cpu(case: str, ratio: float) -> Target:
    return Target(case, "steps_per_s", ratio, over=(case, "cpu_steps_per_s"))


TARGETS = [
    Target("tests", "not_passed", 0, at_most=True),
    Target("readme", "failed", 0, at_most=True),
    Target("warp-tests", "not_passed", 0, at_most=True),
    Target("warp-cheetah", "steps_per_s", 500_000),
    Target("warp-humanoid", "seconds", 300, at_most=True),
    *_learns("warp-humanoid", 6300, VELOCITY_LIMIT),
    Target("drones-PPOLag", "steps_per_s", 3, over=("drones-rsl_rl", "steps_per_s")),
    *_learns("drones-PPOLag", 22, DRONE_LIMIT),
    Target("drones-PPOLag-capturable", "steps_per_s", 8, over=("drones-rsl_rl", "steps_per_s")),
    *_learns("drones-PPOLag-capturable", 22, DRONE_LIMIT),
    Target("drones-SACLag", "steps_per_s", 100_000),
    *_learns("drones-SACLag", 18, DRONE_LIMIT),
    _beside_cpu("cheetah-SACLag", 3),
    _beside_cpu("planning", 10),
    *(_beside_cpu(case, 1) for case in ("images", "pendulum", "demo")),
    Target("go1-PPOLag", "training_steps_per_s", 0.95, over=("go1-rsl_rl", "steps_per_s")),
    Target("go1-PPOLag", "seconds", 1.5, at_most=True, over=("go1-rsl_rl", "projected_seconds")),
    *_learns("go1-PPOLag", 80, GO1_LIMIT),
]


def table(results: Results, style: str = "simple") -> str:
    """A line for each target of the cases in `results`, in one of tabulate's styles."""
    lines = []
    for target in (each for each in TARGETS if each.case in results):
        figure = f"{target.figure} / {' '.join(target.over)}" if target.over else target.figure
        bound = f"at {'most' if target.at_most else 'least'} {target.bound:,}"
        lines.append([target.case, figure, target.value(results), bound, target.outcome(results)])
    return tabulate(lines, ["Case", "Figure", "Measured", "Target", ""], style, floatfmt=",.2f")


def succeeded(results: Results) -> bool:
    """Whether no case failed, and no target that was measured was missed."""
    failed = any("error" in figures for figures in results.values())
    return not failed and all(target.outcome(results) != "MISSED" for target in TARGETS)
