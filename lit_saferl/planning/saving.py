"""A planning actor's design, to and from builtins."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lit_saferl.errors import CheckpointError, SettingError
from lit_saferl.imports import import_object, import_path
from lit_saferl.nets.dynamics import Dynamics
from lit_saferl.nets.ensemble import Ensemble
from lit_saferl.nets.mlp import Network
from lit_saferl.planning.acting import Design
from lit_saferl.planning.planner import Search
from lit_saferl.planning.rules import ARC, CAP, CCE, CEM, RCE, SafeARC

RULES = {rule.__name__: rule for rule in (CEM, CCE, RCE, CAP, ARC, SafeARC)}
_PLAIN = ("dynamics_kwargs", "normalize", "repeat", "rewards", "costs")


def find_dynamics(dynamics: Any) -> type[Dynamics]:
    found = import_object(dynamics, "dynamics") if isinstance(dynamics, str) else dynamics
    if not (isinstance(found, type) and issubclass(found, Dynamics)):
        raise SettingError(
            f"dynamics must be a subclass of lit_saferl.planning.Dynamics or its import path, not {dynamics!r}."
        )
    return found


def design_to_plain(design: Design) -> dict[str, Any]:
    own: dict[str, Any] = {f"model_{name}": function for name, function in design.given.items()}
    if design.dynamics is not None:
        own["dynamics"] = design.dynamics
    return {
        "rule": next(kind.__name__ for kind in type(design.rule).__mro__ if kind in RULES.values()),
        "rule_settings": asdict(design.rule),
        "search": asdict(design.search),
        "ensemble": asdict(design.ensemble),
        "networks": {role: asdict(network) for role, network in design.networks.items()},
        "own": {name: import_path(each) for name, each in own.items()},
        **{name: getattr(design, name) for name in _PLAIN},
    }


def design_from_plain(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Design:
    """`given` stands in, by the name of its setting, for the user's classes and functions."""
    own = {}
    for name, path in saved["own"].items():
        if (each := given.get(name) or path) is None:
            raise CheckpointError(f"This policy's {name} has no import path. Pass it again: load(path, {name}=...).")
        own[name] = import_object(each, name) if isinstance(each, str) else each
    dynamics = own.pop("dynamics", None)
    return Design(
        rule=RULES[saved["rule"]](**saved["rule_settings"]),
        search=Search(**saved["search"]),
        ensemble=Ensemble(**saved["ensemble"]),
        dynamics=dynamics and find_dynamics(dynamics),
        given={name.removeprefix("model_"): function for name, function in own.items()},
        networks={role: Network(**network) for role, network in saved["networks"].items()},
        **{name: saved[name] for name in _PLAIN},
    )
