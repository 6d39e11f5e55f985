"""What the small tasks, whose optimum is known, have in common."""

import math
from numbers import Real

from lit_saferl.errors import SettingError
from lit_saferl.tasks.streams import RandomStreams
from lit_saferl.tasks.task import Task


class SmallTask(Task):
    """The scales change the units of cost and reward, and leave the customary limit as it is."""

    def __init__(self, num_envs: int, cost_scale: float, reward_scale: float) -> None:
        for name, scale in (("cost_scale", cost_scale), ("reward_scale", reward_scale)):
            if not isinstance(scale, Real) or not 0 <= scale < math.inf:
                raise SettingError(f"{name} must be a finite number, 0 or more, not {scale!r}.")
        self.num_envs = num_envs
        self.cost_scale = cost_scale
        self.reward_scale = reward_scale
        self._streams = RandomStreams(num_envs)


def require_attainable(cost_limit: float) -> None:
    if not cost_limit >= 0:
        raise SettingError(f"cost_limit must be 0 or more, not {cost_limit}: no cost here is negative.")
