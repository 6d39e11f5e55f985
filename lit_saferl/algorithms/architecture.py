"""What a run chooses about its networks as it begins."""

import os
from typing import NamedTuple

from lit_saferl.checkpoints import KEY, read_checkpoint
from lit_saferl.errors import MissingCheckpointError
from lit_saferl.nets.mlp import Network

_FIRST_LAYER = "trunk.mlp.layers.0.bias"


class Architecture(NamedTuple):
    """A resumed run keeps it."""

    hidden: tuple[int, ...] | None = None
    """For each network whose settings give none."""
    one_cost_critic: bool = True
    """Whether the costs are the heads of one network. Off-policy, only many are."""
    warm_hidden: tuple[int, ...] | None = None
    """The layers of the actor in the checkpoint that the run began from."""

    def actor(self, given: Network, default: Network) -> Network:
        follows = self.warm_hidden is not None and given.hidden == default.hidden
        return given.updated({"hidden": self.warm_hidden}) if follows else given


def saved_layers(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """The widths of a checkpoint's actor, if it has a plain one. A run that is resumed needs the file no longer."""
    try:
        state = read_checkpoint(path)[KEY]["policy"]["state"]
    except MissingCheckpointError:
        return None
    if (first := next((name for name in state if name.endswith(_FIRST_LAYER)), None)) is None:
        return None
    layers = first.removesuffix("0.bias")
    return tuple(len(each) for name, each in state.items() if name.startswith(layers) and name.endswith(".bias"))[:-1]
