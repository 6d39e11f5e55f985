"""Backpropagation without autograd, whose bookkeeping takes longer than a small network's arithmetic."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lit_saferl.nets.mlp import ACTIVATIONS, MLP, one_hot_indices
from lit_saferl.nets.trunk import Trunk

_Activation = tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]
_ACTIVATIONS: dict[str, _Activation] = {
    "relu": (torch.relu_, lambda gradient, output: torch.ops.aten.threshold_backward.default(gradient, output, 0)),
    "tanh": (torch.tanh_, torch.ops.aten.tanh_backward.default),
}
"""Each in place, and what takes a gradient back through it, given its output."""


def is_plain(trunk: nn.Module) -> bool:
    """Whether it is just hidden layers with one of the usual activations, as they were made, in full precision."""
    if type(trunk) is not Trunk or trunk.recurrent is not None or not trunk.encoder.selects_only:
        return False
    mlp, activation = trunk.mlp, trunk.spec.network.activation
    if type(mlp) is not MLP or activation not in _ACTIVATIONS or mlp.activation is not ACTIVATIONS[activation]:
        return False
    weights = [each for layer in mlp.linears for each in (layer.weight, layer.bias)]
    exact = weights[0].element_size() >= 4 and not torch.is_autocast_enabled(weights[0].device.type)
    return exact and bool(mlp.widths) and all(isinstance(each, nn.Parameter) for each in weights)


def can_backprop(network: nn.Module, trunk: nn.Module, stepped: Sequence[Tensor]) -> bool:
    """Whether the `trunk` is plain, all of it is `stepped` by the optimizer, and no gradient has a hook."""
    trained = [each for each in network.parameters() if each.requires_grad]
    if [id(each) for each in trained] != [id(each) for each in stepped] or any(
        each._backward_hooks for each in trained
    ):
        return False
    return is_plain(trunk) and all(each.requires_grad for each in trunk.parameters())


class Backprop:
    """Runs a trunk that `can_backprop`. `backward` writes each parameter's gradient to `gradient_of(parameter)`."""

    def __init__(self, trunk: Trunk, gradient_of: Callable[[Tensor], Tensor]) -> None:
        self._encoder, linears = trunk.encoder, trunk.mlp.linears
        self._activate, self._through = _ACTIVATIONS[trunk.spec.network.activation]
        self._layers = [(layer.weight.detach(), layer.weight.detach().T, layer.bias.detach()) for layer in linears]
        self._gradients = [(gradient_of(layer.weight), gradient_of(layer.bias)) for layer in linears]
        # On a GPU the lookup would make the host wait, and its gradient would not repeat exactly.
        self.looks_up = trunk.mlp.one_hot and linears[0].weight.is_cpu
        """Whether it runs each state of a Discrete observation once, however many rows hold it."""

    def compact(self, features: Tensor) -> Tensor:
        """The `features` as `forward` reads them: for a lookup, each row's state, (rows,)."""
        if features.ndim == 1:
            return features
        values = self._encoder.forward(features)
        return one_hot_indices(values) if self.looks_up else values

    def forward(self, features: Tensor) -> Tensor:
        """The outputs, (rows, outputs), for `features` that may be `compact` already."""
        values, (_, transposed, bias) = self.compact(features), self._layers[0]
        if self.looks_up:
            present = torch.zeros(len(transposed), dtype=torch.bool).index_fill_(0, values, True)
            self._rows, values = present.cumsum(0).sub_(1)[values], present.nonzero()[:, 0]
            self._inputs, values = [values], transposed[values].add_(bias)
        else:
            self._inputs, values = [values], torch.addmm(bias, values, transposed)
        for _, transposed, bias in self._layers[1:-1]:
            self._inputs.append(self._activate(values))
            values = torch.addmm(bias, values, transposed)
        self._inputs.append(self._activate(values))
        weight, _, bias = self._layers[-1]
        # Column by column in memory, since a loss's operations are slow on short rows.
        outputs = torch.addmm(bias[:, None], weight, values.T)
        return (outputs.index_select(1, self._rows) if self.looks_up else outputs).T

    def backward(self, gradient: Tensor) -> None:
        """Given the `gradient` of a loss by the outputs of the last `forward`."""
        first = self._inputs[0]
        if self.looks_up:
            gradient = gradient.new_zeros(gradient.shape[1], len(first)).index_add_(1, self._rows, gradient.T).T
        for depth in range(len(self._layers) - 1, 0, -1):
            inputs, (by_weight, by_bias) = self._inputs[depth], self._gradients[depth]
            torch.mm(gradient.T, inputs, out=by_weight)
            torch.sum(gradient, 0, out=by_bias)
            gradient = self._through(gradient.mm(self._layers[depth][0]), inputs)
        by_weight, by_bias = self._gradients[0]
        torch.sum(gradient, 0, out=by_bias)
        if self.looks_up:
            by_weight.zero_().index_copy_(1, first, gradient.T)
        else:  # With few inputs, BLAS is several times slower at the transposed product.
            by_weight.copy_(first.T.mm(gradient).T)
