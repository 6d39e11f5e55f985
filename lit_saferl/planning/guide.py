"""SAC's actor and critic, as a planner's guide."""

from typing import cast

import torch
from torch import Tensor, nn

from lit_saferl.nets.inference import infer
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.nets.trunk import Trunk


class ActorCritic(nn.Module):
    """It takes raw observations, and gives values in the reward's own units."""

    reward_scale: Tensor

    def __init__(self, normalizer: Normalizer, actor: SquashedActor, critics: QCritics) -> None:
        super().__init__()
        self.normalizer, self.actor, self.critics = normalizer, actor, critics
        self.register_buffer("reward_scale", torch.zeros(()))

    def act(self, state: Tensor, noise: Tensor) -> Tensor:
        return self.actor.forward(self.normalizer.forward(state), noise)[0].tanh()

    def value(self, state: Tensor) -> Tensor:
        """One of the twins' Q(s, π(s)), at the actor's mean action."""
        features = self.normalizer.forward(state)
        trunk = cast(Trunk, self.actor.trunk)
        layers = [(layer.weight.T[None], layer.bias[None, None]) for layer in trunk.mlp.linears]
        outputs = infer(features[None], layers, trunk.spec.network.activation, features.dtype)
        action = outputs[0, :, : self.actor.size].tanh()
        inputs = torch.cat([features, action], -1)[None]
        return self.reward_scale * self.critics.stack.infer(inputs, inputs.dtype)[0, :, 0]
