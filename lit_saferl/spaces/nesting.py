"""Walking through `Dict` and `Tuple` spaces, and through values of their shape."""

from collections.abc import Callable, Iterator
from typing import Any

from gymnasium import Space, spaces

from lit_saferl.errors import EnvError

MAX_NESTING = 16

Path = tuple[Any, ...]
"""The keys that lead to an entry."""


def arrays_in(space: Space[Any], role: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces of the arrays in `space`, depth first in its own order. `role` is "observation" or "action"."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
        return
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise EnvError(
            f"The {role} space {space} is not supported. Use Box, Discrete, MultiDiscrete or "
            "MultiBinary, or a Dict or Tuple of them; a wrapper can convert it."
        )
    if len(path) == MAX_NESTING:
        raise EnvError(f"The {role} space nests more than {MAX_NESTING} deep. Flatten it with a wrapper.")
    for key, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from arrays_in(entry, role, (*path, key))


def nested(space: Space[Any], value_of: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """A value shaped as `space`, in which each array is `value_of(its path, its space)`."""
    if isinstance(space, spaces.Dict):
        return {key: nested(entry, value_of, (*path, key)) for key, entry in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(entry, value_of, (*path, index)) for index, entry in enumerate(space))
    return value_of(path, space)


def entry_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value
