"""Users' classes and functions, to and from dotted import paths."""

import pkgutil
from typing import Any

from lit_saferl.errors import SettingError


def import_object(path: str, setting: str) -> Any:
    """The object at `path` (`package.module.Name`), which the user gave as `setting`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(
            f"Cannot import {setting} {path!r}: {error}. "
            "Give it as module.Name, with the module installed, in the working folder or on PYTHONPATH."
        ) from error


def import_path(target: Any) -> str | None:
    """The path that imports `target` again, or None for a lambda, a local class or an instance."""
    try:
        path = f"{target.__module__}.{target.__qualname__}"
        return path if pkgutil.resolve_name(path) == target else None
    except (ImportError, AttributeError, ValueError):
        return None
