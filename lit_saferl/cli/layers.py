"""Settings as plain nested dicts, from flags, files and checkpoints."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lit_saferl.cli.reading import MAX_DEPTH, read_value
from lit_saferl.config.merging import merged
from lit_saferl.errors import SettingError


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


def with_integers(
    settings: Mapping[str, Any], args: Sequence[str], keys: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """The settings and flags, with whole numbers such as 1e3 written as integers under the `section.name` keys."""
    written = dict(settings)
    for section, _, name in (key.partition(".") for key in keys):
        if isinstance(values := written.get(section), Mapping) and _is_whole(values.get(name)):
            written[section] = {**values, name: int(values[name])}
    flags, previous = [], ""
    for argument in args:
        key, equals, text = argument.partition("=") if argument.startswith("--") else (previous, "", argument)
        if key[2:] in keys and text and _is_whole(value := read_value(text, key)):
            argument = f"{key}={int(value)}" if equals else str(int(value))
        flags.append(previous := argument)
    return written, flags


def _is_whole(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer()
