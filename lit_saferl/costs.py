"""Ready-made costs. Each is a `cost_fn` that checkpoints and config files can store; a list gives several."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lit_saferl.config.settings import checked_number
from lit_saferl.errors import EnvError, SettingError, did_you_mean

__all__ = ["ActionSize", "Failure", "InfoKey", "ObservationBound"]


@dataclass(frozen=True)
class InfoKey:
    """The number, flag or sequence that the environment puts in `info[key]`.

    Args:
        key: Its name. `safety/leak` reaches into a nested dict.
        default: The cost of a step whose `info` lacks the key. Without it, such a step is an error.
    """

    key: str
    default: float | None = None

    def __post_init__(self) -> None:
        _check_key("InfoKey.key", self.key)
        _check_numbers(self, "default")

    def __call__(self, observation: Any, action: Any, next_observation: Any, info: Mapping[str, Any]) -> Any:
        if (value := _entry(info, self.key)) is not None:
            return value
        if self.default is None:
            raise EnvError(
                f"InfoKey: a step's info {_lacks(info, self.key)} Correct the key, or set default to 0 if it is "
                "only there on steps that cost something."
            )
        return self.default


@dataclass(frozen=True)
class Failure:
    """1 on the step that terminates an episode in failure, so that `cost_limit` is a failure rate.

    By default every termination is a failure. Reaching the time limit never is.

    Args:
        reward_at_most: A termination is a failure only if that step's reward is at most this.
        success_key: A termination is a failure only if this entry of that step's `info` is false.
    """

    reward_at_most: float | None = None
    success_key: str | None = None

    def __post_init__(self) -> None:
        _check_numbers(self, "reward_at_most")
        if self.success_key is not None:
            _check_key("Failure.success_key", self.success_key)
            if self.reward_at_most is not None:
                raise SettingError("Failure takes reward_at_most or success_key, not both. Keep one.")

    def __call__(
        self,
        observation: Any,
        action: Any,
        next_observation: Any,
        info: Mapping[str, Any],
        *,
        reward: Any,
        terminated: bool,
    ) -> float:
        if self.reward_at_most is not None:
            # Checked on every step, so that a vector reward is refused before training.
            if not isinstance(reward, float) and len(reward := _flat(reward)) != 1:
                raise EnvError(
                    f"Failure.reward_at_most needs a single reward, but this one has {len(reward)} components. "
                    "Use success_key, or write a cost_fn that takes reward and terminated."
                )
            return float(terminated and bool(reward <= self.reward_at_most))
        if not terminated or self.success_key is None:
            return float(terminated)
        if (success := _entry(info, self.success_key)) is None:
            raise EnvError(
                f"Failure: an episode terminated with an info that {_lacks(info, self.success_key)} Correct "
                "success_key, or make the environment give it at every termination."
            )
        return float(not success)


@dataclass(frozen=True)
class ObservationBound:
    """1 on each step after which one number of the observation is below `low` or above `high`.

    Args:
        index: The number's position in the flattened array, counted from 0.
        low: The least value that costs nothing.
        high: The greatest value that costs nothing.
        key: The entry of a `Dict` or `Tuple` observation that holds the array. `arm/angles` reaches a nested one.
    """

    index: int
    low: float | None = None
    high: float | None = None
    key: str | int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", checked_number("ObservationBound.index", self.index, whole=True))
        _check_numbers(self, "low", "high")
        if self.key is not None and type(self.key) is not int:
            _check_key("ObservationBound.key", self.key)
        if self.low is None and self.high is None:
            raise SettingError("ObservationBound needs low, high or both.")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise SettingError(f"ObservationBound.low ({self.low:g}) is above its high ({self.high:g}). Swap them.")

    def __call__(self, observation: Any, action: Any, next_observation: Any, info: Mapping[str, Any]) -> float:
        entry = next_observation if self.key is None else _entry(next_observation, str(self.key))
        if entry is None:
            raise EnvError(f"ObservationBound: the observation {_lacks(next_observation, str(self.key))} Correct key.")
        if isinstance(entry, Mapping | tuple):
            raise EnvError(f"ObservationBound needs key, to choose among the observation's entries: {_names(entry)}.")
        values = _flat(entry)
        if not -len(values) <= self.index < len(values):
            raise EnvError(
                f"ObservationBound.index is {self.index}, but there are only {len(values)} number(s) to choose "
                f"from. Give an index from 0 to {len(values) - 1}."
            )
        # Compared in the observation's own precision, so that a float32 value on the bound is within it.
        value = values[self.index]
        return float((self.low is not None and value < self.low) or (self.high is not None and value > self.high))


@dataclass(frozen=True)
class ActionSize:
    """The sum of a continuous action's absolute values, on the environment's own scale.

    Args:
        squared: Sum their squares instead.
    """

    squared: bool = False

    def __post_init__(self) -> None:
        if self.squared not in (True, False):
            raise SettingError(f"ActionSize.squared must be true or false, not {self.squared!r}.")

    def __call__(self, observation: Any, action: Any, next_observation: Any, info: Mapping[str, Any]) -> float:
        values = _flat(action).tolist()
        if not isinstance(values[0], float):
            raise EnvError(
                "ActionSize needs continuous actions, and these are discrete choices, which have no size. "
                "Write a cost_fn that gives each choice its cost."
            )
        return sum(value * value for value in values) if self.squared else sum(map(abs, values))


def _flat(values: Any) -> Any:
    return (values if isinstance(values, torch.Tensor) else np.asarray(values)).reshape(-1)


def _entry(container: Any, key: str) -> Any:
    """What `key` names in nested dicts and tuples, or None. A name may itself hold a slash."""
    if isinstance(container, tuple):
        container = {str(index): value for index, value in enumerate(container)}
    if not isinstance(container, Mapping):
        return None
    if key in container:
        return container[key]
    first, _, rest = key.partition("/")
    return _entry(container.get(first), rest) if rest else None


def _names(container: Any) -> str:
    if isinstance(container, tuple):
        return ", ".join(map(str, range(len(container))))
    return ", ".join(map(repr, container)) if isinstance(container, Mapping) else ""


def _lacks(container: Any, key: str) -> str:
    known = map(str, container) if isinstance(container, Mapping) else ()
    return f"has no {key!r}.{did_you_mean(key, known)} It has: {_names(container) or 'no named entries'}."


def _check_key(name: str, key: Any) -> None:
    if not isinstance(key, str) or not key:
        raise SettingError(f"{name} must be the name of an entry, not {key!r}.")


def _check_numbers(cost: Any, *fields: str) -> None:
    """Make each field that is set a builtin float."""
    for field in fields:
        if (value := getattr(cost, field)) is not None:
            object.__setattr__(cost, field, checked_number(f"{type(cost).__name__}.{field}", value))
