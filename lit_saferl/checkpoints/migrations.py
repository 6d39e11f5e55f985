"""Bringing the settings and state that an earlier release saved up to date. Nothing else knows an earlier format."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lit_saferl.config.stored import FORMAT_VERSION, KEY, NOT_STORED

_FIELDS_OF_1 = {
    "exploration": "initial_std final_max_std final_std entropy_bonus",
    "target": "margin min_margin max_margin estimate",
    "pid": "kp ki kd p_smoothing d_smoothing delay initial max guard relative",
    "optimization": "passes batch_size target_kl brake max_grad_norm decay",
    "learning": "gamma cost_gamma polyak standardize rescale_reward rescale_cost stiffness max_grad_norm decay compile",
    "replay": "size batch_size update_ratio n_step warmup_steps constraint_every",
}
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "exploration": {"early_entropy_bonus": 0.0, "noise_repeat": 1, "std_rate": 1.0, "bounds_penalty": 0.0},
    "target": {"grace": 0.0, "remember_spread": False},
    "pid": {"log_scale": False},
    "optimization": {"freeze_normalizer": 1.0},
    "learning": {"freeze_normalizer": 1.0, "average_gradient_norms": False, "floor_cost": False},
    "replay": {"estimate_steps": 0},
}
"""The settings that format version 2 added, each with the value that behaves as version 1 did."""
_GUARDED_IN_2 = ("switch", "correction")
"""Version 2 added `guard` to these parts. Their own fields cannot show their version, so the other parts decide."""


def migrated_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An algorithm's arguments, with the later settings added to each part that version 1 saved.

    A config has no version number. But saving lists every field of a part, so the fields tell its version. A part
    that is written by hand lists only some, and takes today's defaults for the rest.
    """
    migrated = dict(arguments)
    for name, fields in _FIELDS_OF_1.items():
        part, added = arguments.get(name), _ADDED_IN_2[name]
        if isinstance(part, Mapping) and part.keys() >= set(fields.split()) and part.keys().isdisjoint(added):
            migrated[name] = {**part, **added}
            migrated.setdefault("observation_kinds", "by_shape")
            for other in _GUARDED_IN_2:
                if isinstance(arguments.get(other), Mapping):
                    migrated[other] = {"guard": None, **arguments[other]}
    return migrated


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring a checkpoint up to the present format, in place."""
    entry = checkpoint[KEY]
    for migrate in (_from_version_1, _from_version_2)[entry["format_version"] - 1 :]:
        migrate(checkpoint)
    entry["format_version"] = FORMAT_VERSION


def _from_version_1(checkpoint: dict[str, Any]) -> None:
    entry = checkpoint[KEY]
    entry["arguments"] = {"observation_kinds": "by_shape", **migrated_arguments(entry["arguments"])}
    entry["policy"] = {"observation_kinds": "by_shape", **entry["policy"]}
    entry["policy"] |= dict.fromkeys(("risk", "team", "largest_training_cost"))
    training = entry["training"]
    if "processes" not in training:  # An offline run.
        training["estimate"] = None
        return
    checkpoint["state_dict"]["_extra_state"] = {}
    training.update(grace={}, curve={}, warned=False)
    for process in training["processes"]:
        process["steps_to_change"] = None
        episodes = process["episodes"]  # Each recent one is a row of its rewards, its costs and its length.
        costs = episodes["recent"][:, -1 - len(episodes["costliest"]) : -1]
        if len(costs):
            episodes["largest_cost"] = costs.amax(0).clamp(min=0)


def _from_version_2(checkpoint: dict[str, Any]) -> None:
    entry = checkpoint[KEY]
    entry.pop("began_in_version", None)
    entry.setdefault("absolute_paths", {})
    entry["arguments"] |= dict.fromkeys(entry.pop("unsaved"), NOT_STORED)
    if "processes" in (training := entry.get("training", {})):  # Any run but an offline one.
        training.update(release=None, narrowing={}, search=None, counts=None)
        training["architecture"] = {"hidden": None, "one_cost_critic": False}
    for policy in (entry["policy"], *entry["policy"].get("parts", ())):
        if isinstance(policy, dict):
            policy |= dict.fromkeys(("task", "longest_training_episode", "baseline", "mixture", "action_limits"))
            policy["rolls_over"] = False
    for state in checkpoint.get("callbacks", {}).values():
        if {"metrics", "spent", "extra", "best"} <= state.keys():  # An Evaluation's, under the name of any subclass.
            best = state.pop("best")
            state.update(evaluated_at=0, evidence=best and {"tested": torch.tensor(np.column_stack(best["episodes"]))})
