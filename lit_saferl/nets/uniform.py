"""The random policy, for warm-up, `check` and `collect`."""

import torch
from torch import Tensor

from lit_saferl.batches import Inputs
from lit_saferl.functional import noise
from lit_saferl.functional.distributions import masked_categorical
from lit_saferl.nets.actor import Actor
from lit_saferl.spaces import ActionCodec


class UniformActor(Actor):
    """Uniform over continuous actions, and over the choices that the mask allows, whatever it observes."""

    def __init__(self, actions: ActionCodec) -> None:
        super().__init__()
        self.actions = actions

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, None]:
        assert generator is not None
        features, choices = inputs.features, self.actions.choices
        parts = []
        if size := self.actions.continuous:
            parts.append((2 * noise.uniform((len(features), size), generator, features.device) - 1).to(features))
        if choices:
            logits = features.new_zeros(len(features), sum(choices))
            parts.append(masked_categorical(logits, choices, inputs.mask).sample(generator))
        return torch.cat(parts, 1), None
