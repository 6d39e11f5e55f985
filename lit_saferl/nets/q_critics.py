"""Action-value critics."""

import torch
from torch import Tensor, nn

from lit_saferl.functional.bellman import for_each_twin, lowest_twin
from lit_saferl.nets.encoder import Encoder
from lit_saferl.nets.ensemble_mlp import EnsembleMLP
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.spaces import View


class QCritics(nn.Module):
    """`twins` critics of the reward, then one of each cost, in one stack over one encoder."""

    def __init__(self, view: View, action_size: int, spec: NetworkSpec, twins: int, costs: int) -> None:
        super().__init__()
        self.twins, self.costs = twins, costs
        self.encoder = Encoder(view, spec.extra_features, spec.encoder)
        self.stack = EnsembleMLP(twins + costs, self.encoder.size + action_size, 1, spec.network)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Every critic's value, (twins + costs, rows)."""
        inputs = torch.cat([self.encoder.forward(features), action], -1)
        return self.stack.forward(inputs.expand(self.twins + self.costs, -1, -1)).squeeze(-1)

    @torch.no_grad()
    def of_samples(self, features: Tensor, actions: Tensor) -> Tensor:
        """Every critic's value, (twins + costs, samples, rows), of `actions` (samples, rows, action size)."""
        inputs = torch.cat([self.encoder.forward(features).expand(len(actions), -1, -1), actions], -1).flatten(0, 1)
        values = self.stack.infer(inputs.expand(self.twins + self.costs, -1, -1), inputs.dtype)
        return values.view(-1, *actions.shape[:2])

    def hidden(self, features: Tensor, action: Tensor) -> Tensor:
        """The last hidden layer of one critic for each stream, side by side; (rows, size)."""
        inputs = torch.cat([self.encoder.forward(features), action], -1)
        return self.stack.hidden(inputs.expand(1 + self.costs, -1, -1)).to(action).movedim(0, 1).flatten(1)

    def slopes(self, features: Tensor, action: Tensor, twins: int) -> tuple[Tensor, Tensor]:
        """Each stream's value, (1 + costs, rows), and its gradient in the action, (1 + costs, rows, action size).

        The reward's is the lowest of `twins` of its critics. Neither result carries a gradient.
        """
        with torch.no_grad():
            inputs = torch.cat([self.encoder.forward(features), action], -1).expand(twins + self.costs, -1, -1)
        # Each critic reads its own copy of the inputs, so one backward pass keeps their gradients apart.
        copies = inputs.detach().requires_grad_()
        values = lowest_twin(self.stack.forward(copies).squeeze(-1), twins)
        slopes = torch.autograd.grad(values.sum(), copies)[0][..., -action.shape[-1] :]
        if twins > 1:
            slopes = torch.cat([slopes[:twins].sum(0, keepdim=True), slopes[twins:]])
        return values.detach(), slopes

    def rescale(self, factors: Tensor) -> None:
        """Multiply each stream's values by its factor, (1 + costs,)."""
        self.stack.rescale_outputs(for_each_twin(factors, self.twins))
