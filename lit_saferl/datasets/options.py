"""What a user can say about data that does not say it itself."""

import dataclasses
from typing import Literal

from lit_saferl.config.settings import Settings, setting
from lit_saferl.errors import SettingError


@dataclasses.dataclass(frozen=True)
class Reading(Settings):
    """How to read a dataset, where its file leaves room for doubt.

    Args:
        done: What an episode's end means where the data has one flag for both kinds. `auto` reads it as
            truncation on episodes of the longest length, and as termination on the others.
        action_scale: `unit` if actions are logged on [-1, 1], `env` if on the environment's own scale.
            `auto` is `unit` for OmniSafe's layout and `env` for the rest.
        action_low: The actions' lower bounds where there is no environment: one number, or one for each action.
        action_high: Their upper bounds.
        clip_actions: Clip actions that lie outside the bounds, instead of refusing them.
        columns: Names in the data for fields that it calls otherwise, each as `field=name`. In a CSV log a
            field may be given several times, and `*` stands for any text: `[observation=temp_*,cost=leak]`.
        decimal: The decimal mark of a CSV log. `auto` refuses a file whose numbers could be read both ways.
        order: Whether the first row is the oldest or the newest. `auto` goes by the next observations, or by a
            CSV log's step or time, and refuses data that only seems to be out of order.
        action_choices: Where there is no environment, that the actions are discrete: how many choices each column
            has, numbered from 0. One number stands for all the columns.
    """

    done: Literal["auto", "terminated", "truncated"] = "auto"
    action_scale: Literal["auto", "env", "unit"] = "auto"
    action_low: tuple[float, ...] | None = None
    action_high: tuple[float, ...] | None = None
    clip_actions: bool = False
    columns: tuple[str, ...] = ()
    decimal: Literal["auto", "point", "comma"] = "auto"
    order: Literal["auto", "oldest_first", "newest_first"] = "auto"
    action_choices: tuple[int, ...] | None = setting(None, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.action_low is None) != (self.action_high is None):
            raise SettingError("Reading.action_low and Reading.action_high go together. Give both, or neither.")
        if self.action_choices is not None and self.action_low is not None:
            raise SettingError("Reading.action_choices is for discrete actions, and action_low for others. Give one.")
        self.named()

    def named(self) -> dict[str, list[str]]:
        """`columns` as each field's names, in order."""
        named: dict[str, list[str]] = {}
        for entry in self.columns:
            field, _, name = (part.strip() for part in entry.partition("="))
            if field not in NAMES or not name:
                raise SettingError(
                    f"Reading.columns has {entry!r}. Write field=name, where the field is one of {', '.join(NAMES)}."
                )
            named.setdefault(field, []).append(name)
        return named


# Each field's usual names: ours, OmniSafe's, DSRL's and Minari's among them.
NAMES = {
    "observation": ("observation", "observations", "obs", "state", "states"),
    "action": ("action", "actions", "act"),
    "action_masks": ("action_masks", "action_mask"),
    "reward": ("reward", "rewards"),
    "cost": ("cost", "costs"),
    "next_observation": ("next_observation", "next_observations", "next_obs", "next_state", "next_states"),
    "terminated": ("terminated", "terminations", "terminals", "terminal"),
    "truncated": ("truncated", "truncations", "timeouts", "timeout"),
    "done": ("done", "dones"),
    "episode": ("episode", "episode_id"),
    "env": ("env", "env_id", "env_idx", "env_index"),
}
