"""The named inputs and outputs of an exported policy."""

import re
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from lit_saferl.spaces import ObservationCodec
from lit_saferl.spaces.leaves import Leaf, find_leaves


class Port(NamedTuple):
    shape: tuple[int, ...]
    """Without the batch axis, which comes first."""
    dtype: np.dtype[Any]
    meaning: str


FLOAT = np.dtype(np.float32)


def observed_leaves(codec: ObservationCodec) -> dict[str, Leaf]:
    """The arrays that the actor reads, by input name. A name is an identifier, as ONNX and Python both ask."""
    named: dict[str, Leaf] = {}
    for leaf in find_leaves(codec.space):
        if codec.privileged and leaf.path[0] == "critic":
            continue
        name = re.sub(r"\W", "_", "_".join(map(str, ("observation", *leaf.path))), flags=re.ASCII)
        while name in named:
            name += "_"
        named[name] = leaf
    return named


def observation_port(leaf: Leaf) -> Port:
    """Floats come as float32, to which `predict` rounds them too. Whole numbers keep their space's type."""
    dtype = np.dtype(leaf.space.dtype)
    place = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
    kind = "as it is, not one-hot" if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete) else "raw"
    return Port(leaf.shape, FLOAT if dtype.kind == "f" else dtype, f"{place}, {kind}")


def action_bounds(space: Space[Any]) -> str:
    """The lowest and highest action as text, by which an exported file recognises its action space."""
    if isinstance(space, spaces.Box):
        return str([space.low.astype(FLOAT).tolist(), space.high.astype(FLOAT).tolist()])
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return str([space.start.tolist(), (space.start + counts - 1).tolist()])
