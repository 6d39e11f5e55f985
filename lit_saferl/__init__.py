"""Safe reinforcement learning on PyTorch Lightning."""

import importlib
from typing import Any

from lit_saferl.catalog import ALGORITHMS
from lit_saferl.tasks.registry import register_tasks

# Names are imported on first use, so that registering the tasks or listing the algorithms needs no torch.
_MODULES = {
    "algorithms.base": "Algorithm",
    "algorithms.on_policy.base": "OnPolicy",
    "checkpoint": "load",
    "evaluation": "evaluate Report",
    "policy": "Policy",
    "errors": "SafeRLError SettingError EnvError CheckpointError",
    "nets.mlp": "Network",
    "nets.memory": "Memory",
    "nets.exploration": "Exploration",
    "data.rollouts": "Rollouts",
    "data.estimation": "Advantages",
    "updates.learner": "Optimization",
    "updates.ppo": "Clipping",
    "updates.second_order": "TrustRegion",
    "updates.focops": "Focops",
    "updates.cup": "Projection",
    "updates.p3o": "Penalty",
    "constraints.target": "Target",
    "constraints.lagrange": "Lagrange",
    "constraints.pid": "PID",
    "constraints.barrier": "Barrier",
    "constraints.switch": "Switch",
    "constraints.saute": "Saute",
    "constraints.simmer": "Simmer",
}
_HOMES = {name: entry.module for name, entry in ALGORITHMS.items()} | {
    name: f"{__name__}.{module}" for module, names in _MODULES.items() for name in names.split()
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("callbacks", "parts", "wrappers"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


register_tasks()
