"""Settings as plain nested dicts, from flags, files and checkpoints, and how one layer overrides another."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lit_saferl.cli.reading import MAX_DEPTH
from lit_saferl.errors import SettingError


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


def nested(settings: Mapping[Any, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    result: dict[str, Any] = {}
    for key, value in settings.items():
        first, *rest = str(key).split(".")
        if len(rest) > MAX_DEPTH:
            raise SettingError(f"The setting {str(key)[:60]}... is nested more than {MAX_DEPTH} deep.")
        for name in reversed(rest):
            value = {name: value}
        result = merged(result, {first: value}) if first in result else {**result, first: value}
    return result


def take_flags(args: Sequence[str], names: Collection[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The (key, text) of each `--name` or `--name.key` flag in order, and the other arguments."""
    taken, others, waiting = [], [], list(args)
    while waiting:
        argument = waiting.pop(0)
        key, equals, text = ("--config" if argument == "-c" else argument).partition("=")
        if not key.startswith("--") or key[2:].split(".")[0].rstrip("+") not in names:
            others.append(argument)
            continue
        if not equals:
            if not waiting or waiting[0].startswith("--"):
                raise SettingError(f"{key} needs a value.")
            text = waiting.pop(0)
        taken.append((key[2:], text))
    return taken, others
