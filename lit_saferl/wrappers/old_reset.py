"""A `reset` that takes fewer arguments than Gymnasium's, or that returns only the observation."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces

from lit_saferl.wrappers.base import Env

ARGUMENTS = ("seed", "options")


def missing_arguments(env: Env) -> list[str]:
    parameters = inspect.signature(env.reset).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return []
    return [name for name in ARGUMENTS if name not in parameters]


def reset_fully(env: Env, **arguments: Any) -> Any:
    """Reset with those `arguments` that `env` takes. A seed that it does not take goes to its `seed` method, if it
    has one, and to its `np_random`.
    """
    missing, seed = missing_arguments(env), arguments.get("seed")
    if seed is not None and "seed" in missing:
        gymnasium.Env.reset(env.unwrapped, seed=seed)
        if callable(reseed := getattr(env.unwrapped, "seed", None)):
            reseed(seed)
    return env.reset(**{name: value for name, value in arguments.items() if name not in missing})


def with_info(result: Any, space: gymnasium.Space[Any]) -> tuple[Any, dict[str, Any]]:
    """What `reset` returned, as (observation, info)."""
    if not (isinstance(result, tuple) and len(result) == 2):
        return result, {}
    if result[1] is None:
        return result[0], {}
    # An observation of a Tuple space can look like the pair.
    last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    is_observation = isinstance(last, spaces.Dict) and isinstance(result[1], dict) and result[1].keys() == last.keys()
    return result if isinstance(result[1], dict) and not is_observation else (result, {})


class OldReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives such an environment Gymnasium's `reset`."""

    def reset(self, **arguments: Any) -> Any:
        return with_info(reset_fully(self.env, **arguments), self.observation_space)
