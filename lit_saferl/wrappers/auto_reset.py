"""Starting the next episode in the step that ends one."""

from copy import deepcopy
from typing import Any

from lit_saferl.wrappers.base import Wrapper, episode_over


class AutoReset(Wrapper):
    """At an episode's end, returns the last reward, cost and flags with the next episode's first observation.

    The last observation and info are in `info["final_obs"]` and `info["final_info"]`. Gymnasium's
    `Autoreset` instead spends a further step, which has no cost, on the reset.
    """

    def step(self, action: Any) -> Any:
        step: Any = self.env.step(action)
        if not episode_over(step):
            return step
        # The reset may write into the buffers that the step returned.
        final_observation, *middle, final_info = deepcopy(step)
        observation, info = self.env.reset()
        of_the_step = {key: final_info[key] for key in ("cost", "TimeLimit.truncated") if key in final_info}
        info = {**info, **of_the_step, "final_obs": final_observation, "final_info": final_info}
        return observation, *middle, info
