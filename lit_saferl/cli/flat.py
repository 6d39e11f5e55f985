"""Nested settings as one level."""

from collections.abc import Mapping
from typing import Any


def flattened(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`, the name of its flag."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": each for name, each in flattened(value).items()}
        else:
            flat[str(key)] = value
    return flat
