"""Bringing the settings and state that an earlier release saved up to date, with their behaviour unchanged."""

from collections.abc import Mapping
from typing import Any

_FIELDS_OF_1 = {
    "exploration": "initial_std final_max_std final_std entropy_bonus",
    "target": "margin min_margin max_margin estimate",
    "pid": "kp ki kd p_smoothing d_smoothing delay initial max guard relative",
    "optimization": "passes batch_size target_kl brake max_grad_norm decay",
    "learning": "gamma cost_gamma polyak standardize rescale_reward rescale_cost stiffness max_grad_norm decay compile",
    "replay": "size batch_size update_ratio n_step warmup_steps constraint_every",
}
ADDED_IN_2: dict[str, dict[str, Any]] = {
    "exploration": {"early_entropy_bonus": 0.0, "noise_repeat": 1, "std_rate": 1.0, "bounds_penalty": 0.0},
    "target": {"grace": 0.0, "remember_spread": False},
    "pid": {"log_scale": False},
    "optimization": {"freeze_normalizer": 1.0},
    "learning": {"freeze_normalizer": 1.0, "average_gradient_norms": False, "floor_cost": False},
    "replay": {"estimate_steps": 0},
}
"""The settings that format version 2 added, each with the value that behaves as version 1 did."""
_GUARDED_IN_2 = ("switch", "correction")
"""Version 2 added their `guard`. They have too few other fields to tell their version, so the other parts tell it."""
DEFAULTS_OF_1: dict[str, dict[str, Any]] = {
    "exploration": {"initial_std": 0.6, "final_max_std": 0.1, **ADDED_IN_2["exploration"]},
    "target": {"max_margin": 0.4, **ADDED_IN_2["target"]},
    "pid": {"kp": 0.4, "ki": 0.03, "max": 20.0, **ADDED_IN_2["pid"]},
    "lagrange": {"lr": 0.03, "damping": 0.3, "rule": "relative", "max": 20.0},
    **{name: {"init": "orthogonal", "lr": 2e-3} for name in ("actor", "critic", "cost_critic")},
    **{name: {"guard": None} for name in _GUARDED_IN_2},
    "rollout": {"size": 4096},
    "optimization": {"batch_size": 1024, **ADDED_IN_2["optimization"]},
    "learning": {"gamma": 0.99, "cost_gamma": 0.99, "polyak": 0.005, **ADDED_IN_2["learning"]},
    "replay": {"update_ratio": 0.25, "n_step": 1, **ADDED_IN_2["replay"]},
    "trust_region": {"max_kl": 0.02, "fisher_stride": 4},
    "advantage": {"gamma": 0.99, "lam": 0.95, "cost_gamma": 0.99, "cost_lam": 0.95},
}
"""The settings of online training whose defaults have changed since version 1, as they were then."""


def migrated_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An algorithm's arguments, with the later settings added to each part that version 1 saved.

    A config has no version number. But saving lists every field of a part, so the fields tell its version. A part
    that is written by hand lists only some, and takes today's defaults for the rest.
    """
    migrated = dict(arguments)
    for name, fields in _FIELDS_OF_1.items():
        part, added = arguments.get(name), ADDED_IN_2[name]
        if isinstance(part, Mapping) and part.keys() >= set(fields.split()) and part.keys().isdisjoint(added):
            migrated[name] = {**part, **added}
            migrated.setdefault("observation_kinds", "by_shape")
            for other in _GUARDED_IN_2:
                if isinstance(arguments.get(other), Mapping):
                    migrated[other] = {"guard": None, **arguments[other]}
    return migrated


def from_version_1(arguments: Mapping[str, Any]) -> bool:
    """Whether these online arguments have version 1's behaviour, as a migration gives it."""
    parts = {name: part for name in ADDED_IN_2 if isinstance(part := arguments.get(name), Mapping)}
    return bool(parts) and all(part.items() >= ADDED_IN_2[name].items() for name, part in parts.items())


def migrate_checkpoint(entry: dict[str, Any]) -> None:
    """Bring our entry of a checkpoint up to date, in place. Its `format_version` stays that of the file."""
    if entry["format_version"] == 1 and "began_in_version" not in entry:
        arguments = {"observation_kinds": "by_shape", **migrated_arguments(entry["arguments"])}
        entry.update(arguments=arguments, began_in_version=1)
