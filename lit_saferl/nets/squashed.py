"""The actor of the off-policy family, and the uniform one that comes before it."""

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.functional.squashing import jittered
from lit_saferl.nets.products import linear
from lit_saferl.nets.trunk import NetworkSpec, Trunk
from lit_saferl.spaces import ActionCodec, View

LOG_STD_RANGE = (-20.0, 2.0)


class SquashedActor(nn.Module):
    """Actions through tanh. It explores by adding `noise` to them or, with None, by a spread of its own under tanh."""

    state_size = 0

    def __init__(self, view: View, actions: ActionCodec, blueprint: NetworkSpec, noise: float | None) -> None:
        super().__init__()
        self.blueprint, self.noise, self.size = blueprint, noise, actions.size
        self.trunk = Trunk(view, actions.size * (2 if noise is None else 1), blueprint, output_gain=0.01)
        self.trunk.mlp.product = linear
        self.noise_share = 1.0
        """How much of that exploration it acts with. Learning always assumes all of it."""

    def forward(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """The action before tanh and, if it has a spread of its own to apply to the normal `noise`, its log."""
        outputs = self.trunk.forward(Inputs(features))[0]
        if self.noise is not None:
            return outputs, None
        mean, log_std = outputs.chunk(2, -1)
        log_std = log_std.clamp(*LOG_STD_RANGE)
        return torch.addcmul(mean, noise, log_std.exp()), log_std

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, None]:
        features = inputs.features
        if generator is None:
            return self.trunk.forward(inputs)[0][:, : self.size].tanh(), None
        noise = self.noise_share * torch.randn(len(features), self.size, generator=generator).to(features)
        action = self.forward(features, noise)[0].tanh()
        return (action if self.noise is None else jittered(action, noise, self.noise)), None


class UniformActor:
    """Independent uniform actions, whatever it observes."""

    state_size = 0

    def __init__(self, size: int) -> None:
        self.size = size

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, None]:
        return (2 * torch.rand(len(inputs.features), self.size, generator=generator) - 1).to(inputs.features), None
