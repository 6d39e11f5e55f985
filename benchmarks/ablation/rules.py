"""How to switch off each adaptive rule, and the quick tasks on which it can make a difference."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from unittest.mock import patch

from lit_saferl import OnPolicy
from lit_saferl.algorithms import defaults
from lit_saferl.discovery import RewardSearch
from lit_saferl.nets.exploration import Exploration

FLAT = "maze", "swing", "FrozenLake", "Treasure"
"""Tasks whose first steps all earn the same."""
CONTINUOUS = "regulator", "Pendulum", "MountainCar"
SLOW = "store", "swing", *CONTINUOUS
"""Tasks with a continuous observation."""
ALL = *FLAT, "store", "network", *CONTINUOUS
NETWORKS = "actor", "critic", "cost_critic"
REPLAY = "regulator", "fishery", "Pendulum"
LONG = ("LunarLander",)
"""A run that is long enough for returns of several steps."""


class Off(NamedTuple):
    tasks: tuple[str, ...]
    settings: dict[str, Any] = {}  # noqa: RUF012 - Never changed.
    patched: Callable[[], AbstractContextManager[Any]] = nullcontext


def _unaware_of(*fields: str) -> Callable[[], AbstractContextManager[Any]]:
    """The defaults follow from a profile in which these fields never change."""
    profile, unknown = OnPolicy._profile, {name: getattr(defaults.TaskProfile(), name) for name in fields}
    return lambda: patch.object(OnPolicy, "_profile", lambda algorithm: profile(algorithm)._replace(**unknown))


def _never(method: str) -> Callable[[], AbstractContextManager[Any]]:
    return lambda: patch.object(RewardSearch, method, lambda *_: False)


def _no_noise_floor() -> AbstractContextManager[Any]:
    schedule = Exploration.schedule

    def without_floor(settings: Exploration, log_std: Any, first: float, progress: float, _: float, *rest: Any) -> None:
        schedule(settings, log_std, first, progress, 0.0, *rest)

    return patch.object(Exploration, "schedule", without_floor)


RULES = {
    "PPOLag": {
        "none": Off(ALL),
        "Margin": Off(ALL, {"target": {"min_margin": 0, "max_margin": 0}}),
        "Grace period": Off(ALL, {"target": {"grace": 0}}),
        "Noise floor": Off(CONTINUOUS, patched=_no_noise_floor),
        "Tabular plans": Off((*FLAT, "store", "network"), {"discovery": {"tabular": False}}),
        "Novelty": Off(FLAT, {"discovery": {"novelty": 0}}),
        "Protecting a found reward": Off(FLAT, patched=_never("protects")),
        "Horizons in a search": Off(FLAT, patched=_unaware_of("sparse_reward")),
        "Giving up": Off(FLAT, patched=_never("costs_too_much")),
        "Narrowing": Off(("regulator",), {"discovery": {"narrow": False}}),
        "Repeated noise": Off(SLOW, {"exploration": {"noise_repeat": 1}}),
        "Longer repeats when stuck": Off(CONTINUOUS, patched=_unaware_of("multiplier")),
        "Timing of payments": Off((*FLAT, "MountainCar"), patched=_unaware_of("payments")),
        "Many actions": Off(("regulator",), patched=_unaware_of("actions")),
        "Entropy bonus": Off(ALL, {"exploration": {"entropy_bonus": 0}}),
        "Noise ceiling": Off(CONTINUOUS, {"exploration": {"final_max_std": None}}),
        "Adaptive learning rate": Off(ALL, {"optimization": {"brake": False}}),
        "Frozen normaliser": Off(SLOW, {"optimization": {"freeze_normalizer": 1}}),
        "Sizes": Off(ALL, {"rollout": {"size": 4096}} | {role: {"lr": 1e-3} for role in NETWORKS}),
        "Bounded bootstrap": Off(ALL, {"advantage": {"bound_bootstrap": False}}),
    },
    "SACLag": {
        "none": Off(REPLAY + LONG),
        "Stiffness": Off(REPLAY, {"learning": {"stiffness": 0}}),
        "Fading noise": Off(REPLAY, {"learning": {"final_noise_share": 1}}),
        "Cost floor": Off(REPLAY, {"learning": {"floor_cost": False}}),
        "Quick critics": Off(REPLAY, {"critic": {"lr": 1e-3}}),
        "Sharp critic": Off(("Pendulum",), {"critic": {"init": "orthogonal"}}),
        "Target networks": Off(("Pendulum", *LONG), {"learning": {"polyak": 0.005}}),
        "Cost horizon": Off(LONG, {"learning": {"cost_gamma": 0.99}}),
        "Long returns": Off(LONG, {"replay": {"n_step": 1}}),
        "Recent steps": Off(LONG, {"replay": {"recency": 0}}),
        "Early cap": Off(LONG, patched=lambda: patch.object(defaults, "EARLY_CEILING", None)),
        "Termination penalty": Off(LONG, {"lagrange": {"guard": None}}),
    },
}
SHARE_OF_STEPS = {"PPOLag": 1, "SACLag": 0.2}
