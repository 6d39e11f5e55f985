"""Holding an action for several steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_saferl.config.settings import checked_number
from lit_saferl.wrappers.base import Env, Wrapper, episode_over
from lit_saferl.wrappers.infos import read_cost, require_cost, with_entry


class FrameSkip(Wrapper):
    """Repeats each action `skip` times, or until the episode ends, and sums reward and cost.

    Gymnasium's `RepeatAction` would keep only the last step's cost.
    """

    def __init__(self, env: Env, skip: int = 4) -> None:
        skip = checked_number("skip", skip, whole=True, least=1)
        super().__init__(env, skip=skip)
        self.skip = skip

    def step(self, action: Any) -> Any:
        reward: Any = None
        cost: Any = None
        for taken in range(self.skip):
            step: Any = self.env.step(action)
            own_cost = step[2] if len(step) == 6 else read_cost(step[-1], step[1])
            if own_cost is not None or cost is not None:
                cost = _add(require_cost(cost) if taken else None, require_cost(own_cost))
            reward = _add(reward, step[1])
            if episode_over(step):
                break
        info = step[-1] if cost is None else with_entry(step[-1], "cost", cost)
        middle = (cost, *step[3:5]) if len(step) == 6 else step[2:-1]
        return step[0], reward, *middle, info


def _add(total: Any, value: Any) -> Any:
    """A new sum of floats, since an environment may reuse its buffer or report cost as a bool."""
    if isinstance(value, Mapping):
        total = total or {}
        return {**total, **{agent: _add(total.get(agent), own) for agent, own in value.items()}}
    return (0.0 if total is None else total) + (np.asarray(value) if isinstance(value, list | tuple) else value)
