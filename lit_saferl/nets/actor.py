"""The stochastic actor of the on-policy family."""

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.functional.distributions import Distribution, Gaussian, masked_categorical
from lit_saferl.nets.trunk import NetworkSpec, Trunk
from lit_saferl.spaces import ActionCodec, View


class StochasticActor(nn.Module):
    """A Gaussian whose spread does not depend on the state for Box actions; otherwise a categorical."""

    def __init__(self, view: View, actions: ActionCodec, blueprint: NetworkSpec) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.choices = actions.choices
        self.trunk = Trunk(view, sum(self.choices) or actions.size, blueprint, output_gain=0.01)
        self.state_size = self.trunk.state_size
        self.log_std = None if self.choices else nn.Parameter(torch.zeros(actions.size))

    def forward(self, inputs: Inputs, span: int = 1) -> Distribution:
        # A copy, or a distribution that is kept to measure KL from would follow the parameter's later steps.
        log_std = None if self.log_std is None else self.log_std.clone()
        return self._distribution(self.trunk.forward(inputs, span)[0], inputs.mask, log_std)

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, Tensor | None]:
        outputs, memory = self.trunk.forward(inputs)
        distribution = self._distribution(outputs, inputs.mask, self.log_std)
        return (distribution.mode() if generator is None else distribution.sample(generator)), memory

    def _distribution(self, outputs: Tensor, mask: Tensor | None, log_std: Tensor | None) -> Distribution:
        if log_std is None:
            return masked_categorical(outputs, self.choices, mask)
        return Gaussian(outputs, log_std.expand_as(outputs))
