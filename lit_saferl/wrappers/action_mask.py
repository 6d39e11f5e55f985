"""Putting an action mask where the library looks for it."""

from copy import deepcopy
from typing import Any

from gymnasium import spaces

from lit_saferl.errors import EnvError
from lit_saferl.wrappers.base import Env, Wrapper, episode_over


class ActionMaskToInfo(Wrapper):
    """Moves the entry `key` of a `Dict` observation, or else of `info`, to `info["action_masks"]`.

    When that leaves one entry in the `Dict`, the entry becomes the observation.
    """

    def __init__(self, env: Env, key: str = "action_mask") -> None:
        super().__init__(env, key=key)
        self.key = key
        space = env.observation_space
        self._kept: list[str] = []
        if isinstance(space, spaces.Dict) and key in space.spaces:
            self._kept = [name for name in space.spaces if name != key]
            if not self._kept:
                raise EnvError(f"The observation holds only {key!r}. Add an entry for the policy to see.")
            kept = [(name, space[name]) for name in self._kept]
            self.observation_space = kept[0][1] if len(kept) == 1 else spaces.Dict(kept)

    def reset(self, **arguments: Any) -> Any:
        return self._move(*self.env.reset(**arguments), required=True)

    def step(self, action: Any) -> Any:
        step: Any = self.env.step(action)
        # Nothing acts on a last observation, so it may come without a mask.
        observation, info = self._move(step[0], step[-1], required=not episode_over(step))
        if "final_obs" in info:
            info["final_obs"] = self._without_mask(info["final_obs"])
        return observation, *step[1:-1], info

    def _move(self, observation: Any, info: dict[str, Any], required: bool) -> tuple[Any, dict[str, Any]]:
        info = dict(info)
        mask = observation[self.key] if self._kept else info.pop(self.key, None)
        if mask is not None:
            info["action_masks"] = deepcopy(mask)
        elif required:
            raise EnvError(
                f"ActionMaskToInfo found no {self.key!r} in the observation or in info, which holds "
                f"{list(info)}. Give the mask at every reset and step, or name it with `key`."
            )
        return self._without_mask(observation), info

    def _without_mask(self, observation: Any) -> Any:
        if len(self._kept) == 1:
            return observation[self._kept[0]]
        return {name: observation[name] for name in self._kept} if self._kept else observation
