"""Algorithm classes, to and from the names that checkpoints and the command line use."""

import importlib
from typing import Any

from lit_saferl.catalog import ALGORITHMS
from lit_saferl.errors import CheckpointError, SettingError, did_you_mean
from lit_saferl.imports import import_object, import_path


def class_reference(algorithm: type) -> str | None:
    """A built-in algorithm's bare name, which outlives any move of its file; otherwise its import path."""
    entry = ALGORITHMS.get(algorithm.__name__)
    return algorithm.__name__ if entry and entry.module == algorithm.__module__ else import_path(algorithm)


def find_algorithm(reference: str | None) -> Any:
    from lit_saferl.algorithms.base import Algorithm

    if reference is None:
        raise CheckpointError(
            "The saved algorithm's class has no import path. Call load_from_checkpoint on that class itself."
        )
    if reference in ALGORITHMS:
        return getattr(importlib.import_module(ALGORITHMS[reference].module), reference)
    if "." not in reference:
        raise SettingError(
            f"There is no algorithm {reference!r}.{did_you_mean(reference, ALGORITHMS)} "
            f"Choose from {', '.join(ALGORITHMS)}, or give your own as module.Name."
        )
    found = import_object(reference, "algorithm")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise SettingError(f"{reference} is not an algorithm. Subclass lit_saferl.OnPolicy.")
    return found
