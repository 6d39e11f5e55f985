"""From an exported policy's observation inputs to what its actor reads."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.policy.exporting.ports import observed_leaves
from lit_saferl.spaces import ObservationCodec
from lit_saferl.spaces.leaves import Digits


class Features(nn.Module):
    """`ObservationCodec.flatten` and then the normaliser, in float32 tensor operations alone."""

    shift: Tensor
    remainder: Tensor
    """What float32 loses of a float64 mean. It matters for a sensor whose spread is tiny beside its mean."""
    scale: Tensor
    bound: Tensor

    def __init__(self, codec: ObservationCodec, normalizer: Normalizer) -> None:
        super().__init__()
        self.leaves = observed_leaves(codec)
        self.columns = nn.ModuleDict({name: OneHot(leaf.digits) for name, leaf in self.leaves.items() if leaf.digits})
        own = codec.actor_view.columns
        self.padding = own.start, codec.size - own.stop
        for name in "shift", "scale", "bound":
            self.register_buffer(name, getattr(normalizer, name)[own].to(torch.float32, copy=True))
        self.register_buffer("remainder", (normalizer.shift[own] - self.shift).float())
        self.rounded = bool(self.remainder.any())

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """(batch, features), with zeros where only the critics look."""
        pieces = []
        for name in self.leaves:
            flat = inputs[name].unsqueeze(-1).flatten(1)
            pieces.append((self.columns[name](flat) if name in self.columns else flat).float())
        centred = torch.cat(pieces, -1) - self.shift
        if self.rounded:
            centred = centred - self.remainder
        features = (centred * self.scale).clamp(-self.bound, self.bound)
        return functional.pad(features, self.padding) if any(self.padding) else features


class OneHot(nn.Module):
    """Column i is set where (entry `entry[i]` − `first[i]`) // `divisor[i]` % `base[i]` is `digit[i]`."""

    entry: Tensor
    first: Tensor
    divisor: Tensor
    base: Tensor
    digit: Tensor

    def __init__(self, digits: Digits) -> None:
        super().__init__()
        self.splits = len(digits.entry) > len(digits.first)
        by_group = {
            "entry": digits.entry,
            "first": digits.first[digits.entry],
            "divisor": digits.divisor,
            "base": digits.base,
        }
        for name, values in by_group.items():
            self.register_buffer(name, torch.tensor(np.repeat(values, digits.base)))
        self.register_buffer("digit", torch.cat([torch.arange(base) for base in digits.base.tolist()]))

    def forward(self, flat: Tensor) -> Tensor:
        index = flat.long().index_select(1, self.entry) - self.first
        return (index // self.divisor % self.base if self.splits else index) == self.digit
