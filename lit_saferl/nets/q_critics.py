"""Action-value critics."""

import torch
from torch import Tensor, nn

from lit_saferl.functional.bellman import lowest_twin
from lit_saferl.functional.choices import advantages
from lit_saferl.nets.encoder import Encoder
from lit_saferl.nets.ensemble_mlp import EnsembleMLP
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.spaces import View

FEW_COSTS = 3
"""So many costs have a network each in any case, since that adds little to an update's time."""


class QCritics(nn.Module):
    """`twins` critics of the reward, then one of each cost, in one stack over one encoder.

    An action is `action_size` continuous numbers, which are inputs, and then the `choices`, one-hot. The network gives
    a state's value and an advantage for each choice, as a dueling network does, so the value is linear in the choices.
    Given probabilities in their place, it is the expectation.

    With `share_costs`, more than `FEW_COSTS` are the heads of the last network. The stack's networks have one shape, so
    the reward's have as many heads, and use the first.
    """

    def __init__(
        self,
        view: View,
        action_size: int,
        spec: NetworkSpec,
        twins: int,
        costs: int,
        choices: tuple[int, ...] = (),
        share_costs: bool = False,
    ) -> None:
        super().__init__()
        self.twins, self.costs, self.choices, self.continuous = twins, costs, choices, action_size
        self.heads = costs if share_costs and costs > FEW_COSTS else 1
        self.cost_networks = costs // self.heads
        self.encoder = Encoder(view, spec.extra_features, spec.encoder)
        sizes = twins + self.cost_networks, self.encoder.size + action_size, self.heads * (1 + sum(choices))
        self.stack = EnsembleMLP(*sizes, spec.network, output_gain=0.1 if choices else 1.0)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Every critic's value, (twins + costs, rows)."""
        inputs = self._inputs(self.encoder.forward(features), action)
        return self._values(self.stack.forward(inputs.expand(self.twins + self.cost_networks, -1, -1)), action)

    @torch.no_grad()
    def of_samples(self, features: Tensor, actions: Tensor) -> Tensor:
        """Every critic's value, (twins + costs, samples, rows), of `actions` (samples, rows, action size)."""
        inputs = self._inputs(self.encoder.forward(features).expand(len(actions), -1, -1), actions).flatten(0, 1)
        outputs = self.stack.infer(inputs.expand(self.twins + self.cost_networks, -1, -1), inputs.dtype)
        return self._values(outputs, actions.flatten(0, 1)).view(-1, *actions.shape[:2])

    def hidden(self, features: Tensor, action: Tensor) -> Tensor:
        """The last hidden layers of a reward critic and the costs', side by side; (rows, size). It ignores choices."""
        inputs = self._inputs(self.encoder.forward(features), action)
        return self.stack.hidden(inputs.expand(1 + self.cost_networks, -1, -1)).to(action).movedim(0, 1).flatten(1)

    def action_gradients(self, features: Tensor, action: Tensor, twins: int) -> tuple[Tensor, Tensor]:
        """Each signal's value, (1 + costs, rows), and its gradient in the action, (1 + costs, rows, action size).

        The reward's is the lowest of `twins` of its critics. Neither result carries a gradient.
        """
        with torch.no_grad():
            encoded = self.encoder.forward(features)
            inputs = torch.cat([encoded, action], -1).expand(twins + self.cost_networks, -1, -1)
        # Each network reads its own copy of the inputs, so one backward pass keeps their gradients apart.
        separate = inputs.detach().requires_grad_()
        read = separate[..., : -sum(self.choices)] if self.choices else separate
        values = lowest_twin(self._values(self.stack.forward(read), separate), twins)
        gradients = torch.autograd.grad(values.sum(), separate)[0][..., -action.shape[-1] :]
        if twins > 1:
            gradients = torch.cat([gradients[:twins].sum(0, keepdim=True), gradients[twins:]])
        if self.heads > 1:
            gradients = torch.cat([gradients[:1], self._head_gradients(encoded, action)])
        if self.choices:
            chosen = slice(self.continuous, None)
            gradients[..., chosen] = advantages(gradients[..., chosen], action[:, chosen].detach(), self.choices)
        return values.detach(), gradients

    @torch.no_grad()
    def _head_gradients(self, encoded: Tensor, action: Tensor) -> Tensor:
        """Of the costs that share a network, (costs, rows, action size)."""
        outputs, backward = self.stack.linearize_last(self._inputs(encoded, action))
        # A head's value is its first output, plus the others weighted by the choices.
        weights = nn.functional.pad(action[:, self.continuous :], (1, 0), value=1)
        heads = [slice(start, start + weights.shape[1]) for start in range(0, outputs.shape[1], weights.shape[1])]
        # One head at a time, since the intermediate results of all would not fit in a processor's cache.
        continuous = torch.stack([backward(weights, head)[:, encoded.shape[1] :] for head in heads])
        return torch.cat([continuous, torch.stack([outputs[:, head][:, 1:] for head in heads])], -1)

    def rescale(self, factors: Tensor) -> None:
        """Multiply each signal's values by its factor, (1 + costs,)."""
        by_head = torch.cat([factors[:1].expand(self.twins, self.heads), factors[1:].view(-1, self.heads)])
        self.stack.rescale_outputs(by_head.repeat_interleave(1 + sum(self.choices), 1))

    def _inputs(self, encoded: Tensor, action: Tensor) -> Tensor:
        return torch.cat([encoded, action[..., : self.continuous] if self.choices else action], -1)

    def _values(self, outputs: Tensor, action: Tensor) -> Tensor:
        """From the `outputs` of the stack's last networks, (networks, rows, outputs), to (critics, rows)."""
        if self.choices:
            outputs = outputs.unflatten(-1, (self.heads, -1))
            outputs = outputs[..., 0] + (outputs[..., 1:] * action[..., None, -sum(self.choices) :]).sum(-1)
        return outputs.squeeze(-1) if self.heads == 1 else torch.cat([outputs[:-1, :, 0], outputs[-1].T])
