"""How one layer of settings overrides another."""

from collections.abc import Mapping
from typing import Any


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, and `name+` appends to a list. Anything else replaces what was below."""
    result = dict(below)
    for key, value in above.items():
        if isinstance(key, str) and key.endswith("+"):
            key, added = key[:-1], value if isinstance(value, list) else [value]
            earlier = result.get(key) or []
            value = [*earlier, *added] if isinstance(earlier, list | tuple) else [earlier, *added]
        elif isinstance(value, Mapping) and isinstance(earlier := result.get(key), Mapping):
            same_class = value.get("class_path", earlier.get("class_path")) == earlier.get("class_path")
            value = merged(earlier if same_class else {}, value)
        result[key] = value
    return result
