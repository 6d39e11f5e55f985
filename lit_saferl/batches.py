"""Named tuples that pass between the layers, with their shapes."""

from typing import NamedTuple

from torch import Tensor


class Step(NamedTuple):
    """One decision's outcome in every environment. Values are raw, flat and float32."""

    observation: Tensor
    """(envs, features): what to act on next; a new episode's first where one ended."""
    final_observation: Tensor
    """(envs, features): the true successor, before any reset."""
    reward: Tensor
    """(envs, rewards), summed over the action repeat."""
    cost: Tensor
    """(envs, constraints), summed over the action repeat."""
    terminated: Tensor
    """(envs,) bool."""
    truncated: Tensor
    """(envs,) bool; never set together with `terminated`."""
    length: Tensor
    """(envs,) int64: the raw steps that this decision took."""
    mask: Tensor | None
    """(envs, choices) bool: the actions allowed at `observation`, every head's choices end to end."""
