"""Layer stacks and their settings."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_saferl.config.settings import Settings, setting
from lit_saferl.errors import SettingError

Activation = Literal["tanh", "relu", "elu", "silu", "sigmoid", "softplus", "identity"]
Init = Literal[
    "orthogonal", "orthogonal_bias", "orthogonal_sharp", "kaiming_uniform", "xavier_normal", "xavier_uniform"
]
SHARPNESS = 4.0
"""Under orthogonal_sharp, the first layer's usual weight is at least this over its number of inputs."""
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu_,
    "elu": functional.elu,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "identity": torch.positive,
}
MOST_WIDTH = 100_000
MOST_LAYERS = 1000
MOST_WEIGHTS = 100_000_000
"""In one network, or in all the members of an ensemble. Initialising more takes many minutes."""


@dataclass(frozen=True)
class Network(Settings):
    """The shape of one network, and how fast it learns."""

    hidden: tuple[int, ...] | None = setting(None, least=1, most=MOST_WIDTH)
    """The width of each hidden layer. None is two layers of 64, or of 128 for more than 48 inputs. On-policy, it is
    larger from 1,024 environments on. With fewer, a network that reads only a Discrete observation gets 64."""
    activation: Activation = "relu"
    """The function after each hidden layer."""
    init: Init | None = "orthogonal"
    """How weights start. orthogonal_bias also draws the first layer's biases, so that a ReLU network learns from an
    observation that never changes. orthogonal_sharp does so too, and enlarges that layer if it has few inputs, so
    that a smooth activation can resolve small differences. kaiming_uniform is PyTorch's default for linear layers.
    None is orthogonal_sharp for an off-policy critic with 20,000 updates or more, and otherwise orthogonal."""
    lr: float | None = setting(1e-3, least=0)
    """Adam's learning rate at the start of the run. None is 0.002, or 0.001 with a layer wider than 64, which the
    same rate would move twice as far, unless the observation is Discrete. From 1,024 environments on, it is three
    times that for an actor with fewer than 8 continuous actions. For an off-policy critic, None is 0.001, and up to
    0.003 with continuous actions in a run of under 300,000 decisions."""
    weight_decay: float = setting(0.0, least=0)
    """Adds this times the sum of the squared parameters to the loss."""

    def __post_init__(self) -> None:
        super().__post_init__()
        name, hidden = f"{type(self).__name__}.hidden", self.hidden or ()
        if len(hidden) > MOST_LAYERS:
            raise SettingError(f"{name} has {len(hidden):,} layers, and may have at most {MOST_LAYERS:,}.")
        check_weights(name, hidden)

    def rate(self, network: nn.Module) -> float:
        """The learning rate for a `network` that these settings made."""
        if self.lr is not None:
            return self.lr
        stacks = [each for each in network.modules() if isinstance(each, MLP)]
        narrow = all(each.one_hot or max(each.widths, default=0) <= 64 for each in stacks)
        return 2e-3 if stacks and narrow else 1e-3


def check_weights(name: str, widths: Sequence[int], members: int = 1) -> None:
    """Refuse layers that are too large, before they are allocated."""
    if (weights := members * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))) > MOST_WEIGHTS:
        raise SettingError(f"{name} needs {weights:,} weights, and the most is {MOST_WEIGHTS:,}. Use smaller layers.")


def one_hot_indices(values: Tensor) -> Tensor:
    """Where each row's single 1 is, (rows,). The product is several times faster than `argmax`."""
    return (values @ torch.arange(values.shape[1], dtype=values.dtype, device=values.device)).long()


class MLP(nn.Module):
    one_hot = False
    """Whether every row of its input holds a single 1."""

    def __init__(self, inputs: int, outputs: int, network: Network, output_gain: float = 1.0) -> None:
        super().__init__()
        # Checkpoints hold the None, so this rule is a part of their format.
        self.widths = ((64, 64) if inputs <= 48 else (128, 128)) if network.hidden is None else network.hidden
        sizes = (inputs, *self.widths, outputs)
        check_weights(f"A network with {inputs:,} inputs and hidden {list(self.widths)}", sizes)
        layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
        init = network.init or "orthogonal"
        for layer in layers:
            if init.startswith("orthogonal"):
                nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
            elif init != "kaiming_uniform":
                getattr(nn.init, f"{init}_")(layer.weight)
            if init != "kaiming_uniform":
                nn.init.zeros_(layer.bias)
        if init in ("orthogonal_bias", "orthogonal_sharp") and self.widths:
            size = float(layers[0].weight.detach().square().mean().sqrt())
            if init == "orthogonal_sharp" and size < SHARPNESS / inputs:
                layers[0].weight.data.mul_(SHARPNESS / inputs / size)
                size = SHARPNESS / inputs
            nn.init.normal_(layers[0].bias, std=size)
        self.layers, self.linears = nn.ModuleList(layers), layers
        self.activation = ACTIVATIONS[network.activation]
        # Acting calls this once a step, where walking modules would cost as much as the arithmetic.
        *self._hidden, self._output = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, values: Tensor) -> Tensor:
        for weight, bias in self._hidden:
            values = self.activation(functional.linear(values, weight, bias))
        return functional.linear(values, *self._output)

    def forward_one_hot(self, values: Tensor) -> Tensor:
        """`forward` for rows that each hold a single 1. It looks up the first layer, and runs each state only once."""
        (weight, bias), *others = self._hidden
        states, rows = one_hot_indices(values).unique(return_inverse=True)
        values = self.activation(weight.T.contiguous().index_select(0, states) + bias)
        for weight, bias in others:
            values = self.activation(functional.linear(values, weight, bias))
        return functional.linear(values, *self._output).index_select(0, rows)

    @torch.no_grad()
    def rescale_output(self, scale: Tensor | float, shift: Tensor | float) -> None:
        """Change the last layer so that every output y becomes scale × y + shift. Tensors are (outputs,)."""
        weight, bias = self._output
        weight.T.mul_(scale)
        bias.mul_(scale).add_(shift)
