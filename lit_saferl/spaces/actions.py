"""Actions, from the policy's scale to the environment's."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import EnvError

MAX_CHOICES = 2**20
# Some environments write "unbounded" as the largest float.
UNBOUNDED = 1e30


class ActionCodec:
    """A policy emits flat rows: numbers around [-1, 1] for a Box, else an index from 0 for each head."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.choices: tuple[int, ...] = ()
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            self._arrays = _box_scaling(space)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.choices = tuple(np.ravel(counts).tolist())
            self._arrays = [np.ravel(space.start).astype(np.int64)]
        else:
            raise EnvError(
                f"The action space {space} is not supported. Use a Box of floats, Discrete or MultiDiscrete; "
                "a wrapper can convert it (whole numbers and MultiBinary fit MultiDiscrete)."
            )
        self.size = self._arrays[0].size
        if self.size == 0:
            raise EnvError(f"The action space {space} is empty. Give the policy at least one action.")
        if sum(self.choices) > MAX_CHOICES:
            raise EnvError(
                f"The action space {space} has more than {MAX_CHOICES:,} choices. "
                "Split it into the heads of a MultiDiscrete."
            )
        self._shape = (-1, *(space.shape or ()))
        self._dtype = torch.from_numpy(np.empty(0, space.dtype)).dtype
        self._head_starts = np.cumsum((0, *self.choices[:-1]))
        self._is_unit_box = not self.choices and not self._arrays[0].any() and (self._arrays[1] == 1).all()
        self._tensors: dict[torch.device, list[Tensor]] = {}

    @property
    def bounded_box(self) -> bool:
        """Whether [-1, 1] reaches every action."""
        return not self.choices and all((np.abs(bound) < UNBOUNDED).all() for bound in self._arrays[2:])

    def to_env(self, action: Tensor) -> Tensor:
        """(n, size) as (n, *space.shape) in the space's dtype, and always inside the space."""
        if (constants := self._tensors.get(action.device)) is None:
            with torch.inference_mode(False):
                constants = [torch.tensor(array, device=action.device) for array in self._arrays]
            self._tensors[action.device] = constants
        if self.choices:
            action = (action + constants[0]).to(self._dtype)
        else:
            centre, radius, low, high = constants
            if action.dtype != self._dtype:
                action = action.to(self._dtype)
            # Clamping comes last and in the space's own dtype, so that no rounding can leave the box.
            action = (action if self._is_unit_box else torch.addcmul(centre, action, radius)).clamp(low, high)
        return action if len(self._shape) == 2 else action.reshape(self._shape)

    def from_env(self, action: Tensor) -> Tensor:
        """A Box's flat actions, (..., size), on the policy's scale."""
        centre, radius = (action.new_tensor(array) for array in self._arrays[:2])
        return torch.where(radius > 0, (action - centre) / radius, 0.0)

    def flatten_mask(self, raw: Any) -> np.ndarray:
        """One environment's mask as (sum(choices),) bool. It may come flat, or as one array for each head."""
        if not self.choices:
            raise EnvError(
                'info["action_masks"] needs Discrete or MultiDiscrete actions, '
                f"but the action space is {self.space}. Remove the mask."
            )
        try:
            mask = _concatenate(raw)
        except (TypeError, ValueError):
            mask = None
        if mask is None or mask.size != sum(self.choices):
            raise EnvError(
                f'info["action_masks"] is {raw!r}, but {self.space} needs {sum(self.choices)} flags. '
                "Give one for each choice, with the heads of a MultiDiscrete end to end."
            )
        allowed = np.logical_or.reduceat(mask, self._head_starts)
        if not allowed.all():
            head = f" of head {allowed.argmin()}" if self.size > 1 else ""
            raise EnvError(f'info["action_masks"] forbids every action{head}. Allow at least one, or end the episode.')
        return mask


def _concatenate(raw: Any) -> np.ndarray:
    if isinstance(raw, Tensor):
        raw = raw.cpu().numpy()
    if isinstance(raw, list | tuple) and raw and np.ndim(raw[0]) > 0:
        return np.concatenate([_concatenate(head) for head in raw])
    return np.asarray(raw, np.float32).ravel() > 0


def _box_scaling(space: spaces.Box) -> list[np.ndarray]:
    """Centre, radius, low and high, each (size,). A dimension short of a bound is clamped, not scaled."""
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
    start, stop = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return [array.astype(space.dtype) for array in ((start + stop) / 2, (stop - start) / 2, low, high)]
