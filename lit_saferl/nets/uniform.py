"""The random policy, for warm-up, `check` and `collect`."""

import torch
from torch import Tensor

from lit_saferl.batches import Inputs
from lit_saferl.functional.distributions import masked_categorical
from lit_saferl.nets.actor import Actor
from lit_saferl.spaces import ActionCodec


class UniformActor(Actor):
    """Uniform over a Box, or over the choices that the mask allows, whatever it observes."""

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__()
        self.actions = actions

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, None]:
        assert generator is not None
        features, choices = inputs.features, self.actions.choices
        if choices:
            logits = features.new_zeros(len(features), sum(choices))
            return masked_categorical(logits, choices, inputs.mask).sample(generator), None
        return (2 * torch.rand(len(features), self.actions.size, generator=generator) - 1).to(features), None
