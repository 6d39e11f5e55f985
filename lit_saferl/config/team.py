"""The setting `team`, for an environment with several agents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lit_saferl.config.settings import Settings
from lit_saferl.errors import SettingError


@dataclass(frozen=True)
class Team(Settings):
    """How the agents' rewards and costs become the team's, and whether the agents share a network."""

    reward: Literal["sum", "mean"] = "sum"
    """Take the mean where the environment hands every agent the same value."""
    cost: Literal["sum", "mean", "each"] = "sum"
    """With each, every agent's cost is a constraint of its own, in the order of `possible_agents`."""
    share_weights: bool = True
    """Agents with the same spaces use one network, and are told which of them they are."""


def checked_team(given: Any) -> Team | None:
    if given is None or isinstance(given, Team):
        return given
    if not isinstance(given, Mapping):
        raise SettingError(f'team must be a dict, such as {{"reward": "mean"}}, not {given!r:.80}.')
    try:
        return Team().updated(given)
    except SettingError as error:
        raise SettingError(str(error).replace("Team", "team")) from None
