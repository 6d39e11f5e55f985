"""Observations of any supported space as flat float32 rows."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from lit_saferl.errors import EnvError
from lit_saferl.spaces.leaves import find_leaves


class View(NamedTuple):
    """The columns of a flat observation that one network reads, and what they mean."""

    columns: slice
    codec: "ObservationCodec"


class ObservationCodec:
    """Lays an observation's arrays end to end. Discrete and MultiDiscrete ones become one-hot."""

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self._leaves = find_leaves(space)
        if not self._leaves:
            raise EnvError(f"The observation space {space} is empty. Give the policy at least one number.")
        self.parts = tuple(leaf.part for leaf in self._leaves)
        self.size = self.parts[-1].stop
        self._is_box = isinstance(space, spaces.Box)
        self.privileged = isinstance(space, spaces.Dict) and set(space.keys()) == {"policy", "critic"}

    @property
    def continuous(self) -> bool:
        """Whether it is all plain numbers that the policy sees: no image, discrete or privileged part."""
        return not self.privileged and all(part.kind == "vector" for part in self.parts)

    @cached_property
    def actor_view(self) -> View:
        return self._view("policy")

    @cached_property
    def critic_view(self) -> View:
        return self._view("critic")

    def flatten(self, observation: Any, actor_only: bool = False) -> np.ndarray:
        """One observation as a new (size,) array. With `actor_only`, zeros fill a missing `critic`."""
        if self._is_box and type(observation) is np.ndarray and observation.shape == self.space.shape:
            return observation.astype(np.float32).ravel()
        skip_critic = (
            actor_only and self.privileged and isinstance(observation, Mapping) and "critic" not in observation
        )
        row = np.zeros((1, self.size), np.float32)
        for leaf in self._leaves:
            if not (skip_critic and leaf.path[0] == "critic"):
                value = leaf.pick(observation)
                value = leaf.array(value.detach().cpu().numpy() if isinstance(value, Tensor) else value)
                leaf.check_shape(value.shape, ())
                leaf.write(value, row)
        return row[0]

    def flatten_batch(self, batched: Any) -> Any:
        """Gymnasium's batched form as new (n, size) rows: an array from arrays, a tensor from tensors."""
        rows: Any = None
        for leaf in self._leaves:
            values = leaf.pick(batched)
            values = values.detach() if isinstance(values, Tensor) else leaf.array(values)
            if rows is None:
                shape = (len(values) if values.ndim else 1, self.size)
                if isinstance(values, Tensor):
                    rows = torch.zeros(shape, dtype=torch.float32, device=values.device)
                else:
                    rows = np.zeros(shape, np.float32)
            leaf.check_shape(values.shape, (len(rows),))
            leaf.write(values, rows)
        return rows

    def unflatten(self, rows: Tensor) -> Any:
        """(..., size) rows as a tensor, dict or tuple shaped as the space. Discrete parts stay one-hot."""
        parts = {leaf.path: leaf.part for leaf in self._leaves}

        def build(space: Space[Any], path: tuple[Any, ...]) -> Any:
            if isinstance(space, spaces.Dict):
                return {key: build(entry, (*path, key)) for key, entry in space.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build(entry, (*path, index)) for index, entry in enumerate(space))
            if (part := parts.get(path)) is None:
                return rows[..., :0]
            return rows[..., part.start : part.stop].reshape((*rows.shape[:-1], *part.shape))

        return build(self.space, ())

    def _view(self, key: str) -> View:
        if not self.privileged:
            return View(slice(0, self.size), self)
        assert isinstance(self.space, spaces.Dict)
        codec = ObservationCodec(self.space[key])
        start = next(leaf.part.start for leaf in self._leaves if leaf.path[0] == key)
        return View(slice(start, start + codec.size), codec)
