"""Resuming a run of an earlier release from a program that leaves settings to defaults or presets that have changed."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import lightning

from lit_saferl.algorithms.arguments import parameters
from lit_saferl.config.migrations import ADDED_IN_2
from lit_saferl.config.settings import Settings

_CHANGED_ARGUMENTS = ("num_envs", "workers", "action_repeat", "observation_kinds")
"""Those whose default has changed, or that a preset used to set."""
_SET_BY_CALLBACKS = ("test_options", "saving_compactly", "simulator_threads", "acting_device", "replay_device")


def former_arguments(kind: type, arguments: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those `arguments` that change when each setting that is at its default takes its `saved` value.

    Arguments that set something that the earlier release lacked come from its checkpoint or from a newer program.
    They say what they mean, and none of them changes.
    """
    defaults = {name: each.default for name, each in parameters(kind).items() if name in arguments and name in saved}
    parts = [name for name, default in defaults.items() if isinstance(default, Settings)]

    def left(name: str, field: str) -> bool:
        return getattr(arguments[name], field) == getattr(defaults[name], field)

    if not all(left(name, field) for name in parts for field in ADDED_IN_2.get(name, ())):
        return {}
    former = {
        name: saved[name] for name in _CHANGED_ARGUMENTS if name in defaults and arguments[name] == defaults[name]
    }
    for name in parts:
        fields = saved[name].keys() & dataclasses.asdict(defaults[name]).keys()
        former[name] = arguments[name].updated({field: saved[name][field] for field in fields if left(name, field)})
    return {name: value for name, value in former.items() if value != arguments[name]}


def rebuilt(algorithm: Any, **changes: Any) -> Any:
    """An untrained algorithm with the same arguments, as they now stand, apart from `changes`."""
    plain = algorithm.saved_arguments()[0]
    present = {name: plain[name] for name in ("cost_limit", "reward_weights", "total_steps") if name in plain}
    fresh = type(algorithm)(**{**algorithm._arguments, **present, **changes})
    fresh._chosen_workers = algorithm._chosen_workers
    return fresh


def adopt_former_settings(algorithm: Any, saved: Mapping[str, Any]) -> None:
    """Begin again with the `saved` settings. A Trainer may hold `algorithm`, but has not yet made an optimiser."""
    if changes := former_arguments(type(algorithm), algorithm._arguments, saved):
        fresh, stage = rebuilt(algorithm, **changes), "policy" if algorithm._adapter is None else "fit"
        algorithm.teardown("fit")
        lightnings = vars(lightning.LightningModule()).keys() - {"_modules", "_parameters", "_buffers"}
        kept = {*lightnings, *_SET_BY_CALLBACKS}
        vars(algorithm).update({name: value for name, value in vars(fresh).items() if name not in kept})
        algorithm.setup(stage)
