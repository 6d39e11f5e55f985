"""Resuming a run of an earlier release from a program that leaves its settings to the defaults."""

from collections.abc import Mapping
from typing import Any

from lit_saferl.algorithms.arguments import parameters
from lit_saferl.migrations import ADDED_IN_2, DEFAULTS_OF_1
from lit_saferl.settings import Settings


def former_settings(kind: type, arguments: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Settings]:
    """The parts in `arguments`, with the `saved` value of each setting that was left to a default that has changed.

    Arguments that set something that the earlier release lacked come from its checkpoint or from a newer program.
    They say what they mean, and nothing in them is replaced.
    """
    defaults = {name: each.default for name, each in parameters(kind).items()}
    parts = {name: arguments[name] for name in DEFAULTS_OF_1 if isinstance(arguments.get(name), Settings)}
    parts = {name: part for name, part in parts.items() if isinstance(defaults.get(name), Settings) and name in saved}

    def left(name: str, field: str) -> bool:
        return getattr(parts[name], field) == getattr(defaults[name], field)

    if not all(left(name, field) for name in parts for field in ADDED_IN_2.get(name, ())):
        return {}
    former = {
        name: part.updated({field: saved[name][field] for field in DEFAULTS_OF_1[name] if left(name, field)})
        for name, part in parts.items()
    }
    return {name: part for name, part in former.items() if part != parts[name]}
