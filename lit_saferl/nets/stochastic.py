"""The actor of the on-policy family."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.functional.distributions import Distribution, Gaussian, Hybrid, masked_categorical
from lit_saferl.nets.actor import ActorContext, DistributionActor, Transferable
from lit_saferl.nets.team import TeamTrunk, actor_trunk
from lit_saferl.nets.trunk import NetworkSpec, Trunk
from lit_saferl.spaces import ActionCodec, View


class StochasticActor(DistributionActor, kind="stochastic"):
    """A Gaussian, whose spread does not depend on the state, for continuous actions; a categorical for each head."""

    def __init__(self, view: View, actions: ActionCodec, spec: NetworkSpec) -> None:
        super().__init__(actions.choices)
        self.trunk = actor_trunk(view, actions, spec)
        self.state_size = self.trunk.state_size
        self.log_std = nn.Parameter(torch.zeros(actions.continuous)) if actions.continuous else None
        self.noise_size += actions.continuous if self.choices else 0

    @property
    def owners(self) -> Tensor | None:
        return self.trunk.owners if isinstance(self.trunk, TeamTrunk) else None

    @property
    def _default_trunk(self) -> Trunk | None:
        return self.trunk if type(self) is StochasticActor and isinstance(self.trunk, Trunk) else None

    def forward(self, inputs: Inputs, span: int = 1) -> Distribution:
        return self._from_outputs(self.trunk.forward(inputs, span)[0], inputs.mask)

    def step(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        outputs, memory = self.trunk.forward(inputs)
        return self._from_outputs(outputs, inputs.mask), memory

    def _from_outputs(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        """The policy, given the trunk's `outputs`: the means, then the logits."""
        if self.log_std is None:
            return masked_categorical(outputs, self.choices, mask)
        if not self.choices:
            return Gaussian(outputs, self.log_std.expand_as(outputs))
        mean, logits = outputs.split([len(self.log_std), sum(self.choices)], -1)
        return Hybrid(Gaussian(mean, self.log_std.expand_as(mean)), masked_categorical(logits, self.choices, mask))

    def arguments(self) -> dict[str, Any]:
        return self.trunk.spec.to_plain()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], context: ActorContext) -> Self:
        spec = NetworkSpec.from_plain(arguments, context.extra_features, context.given.get("encoder"))
        return cls(context.observations.actor_view, context.actions, spec)

    def transferable(self) -> Transferable:
        return Transferable(self, self.trunk if isinstance(self.trunk, Trunk) else None)
