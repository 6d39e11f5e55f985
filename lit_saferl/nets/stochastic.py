"""The actor of the on-policy family."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.functional.distributions import Distribution, Gaussian, masked_categorical
from lit_saferl.nets.actor import ActorContext, DistributionActor, Transferable
from lit_saferl.nets.trunk import NetworkSpec, Trunk
from lit_saferl.spaces import ActionCodec, View


class StochasticActor(DistributionActor, kind="stochastic"):
    """For Box actions, a Gaussian whose standard deviation does not depend on the state; otherwise a categorical."""

    def __init__(self, view: View, actions: ActionCodec, spec: NetworkSpec) -> None:
        super().__init__(actions.choices)
        self.trunk = Trunk(view, sum(self.choices) or actions.size, spec, output_gain=0.01)
        self.state_size = self.trunk.state_size
        self.log_std = None if self.choices else nn.Parameter(torch.zeros(actions.size))

    def forward(self, inputs: Inputs, span: int = 1) -> Distribution:
        return self._distribution(self.trunk.forward(inputs, span)[0], inputs.mask)

    def step(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        outputs, memory = self.trunk.forward(inputs)
        return self._distribution(outputs, inputs.mask), memory

    def _distribution(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        if self.log_std is None:
            return masked_categorical(outputs, self.choices, mask)
        return Gaussian(outputs, self.log_std.expand_as(outputs))

    def arguments(self) -> dict[str, Any]:
        return self.trunk.spec.to_plain()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], context: ActorContext) -> Self:
        spec = NetworkSpec.from_plain(arguments, context.extra_features, context.given.get("encoder"))
        return cls(context.observations.actor_view, context.actions, spec)

    def transferable(self) -> Transferable:
        return Transferable(self, self.trunk)
