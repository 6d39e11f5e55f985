"""Many rows through a stack of networks, with no gradient. This is nearly all of a planner's time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_saferl.nets import onednn
from lit_saferl.nets.mlp import ACTIVATIONS

# oneDNN applies the activation as it multiplies.
_FUSED = {"relu": "relu", "silu": "swish", "tanh": "tanh", "sigmoid": "sigmoid", "identity": "none"}
FEWEST_ROWS = 128
"""Below this, a call to oneDNN costs more than it saves."""
CHUNK = 1024
"""So many rows' activations stay in the cache from one layer to the next."""


@torch.no_grad()
def infer(values: Tensor, layers: Sequence[tuple[Tensor, Tensor]], activation: str, dtype: torch.dtype) -> Tensor:
    """(members, rows, inputs) to (members, rows, outputs), with the products in `dtype`.

    A layer is its weights, (members, inputs, outputs), and its biases, (members, 1, outputs).
    """
    layers = [(weight.to(dtype), bias.to(dtype)) for weight, bias in layers]
    if _can_fuse(values, activation, dtype):
        members = [[(weight[m].T, bias[m, 0]) for weight, bias in layers] for m in range(len(values))]
        outputs = [
            _fused(chunk, own, _FUSED[activation])
            for rows, own in zip(values.to(dtype), members, strict=True)
            for chunk in rows.tensor_split(-(-len(rows) // CHUNK))
        ]
        return torch.cat(outputs).view(*values.shape[:2], -1).to(values.dtype)
    hidden = values.to(dtype)
    for weight, bias in layers[:-1]:
        hidden = ACTIVATIONS[activation](torch.baddbmm(bias, hidden, weight))
    return torch.baddbmm(layers[-1][1], hidden, layers[-1][0]).to(values.dtype)


def _can_fuse(values: Tensor, activation: str, dtype: torch.dtype) -> bool:
    return (
        values.is_cpu
        and not torch.compiler.is_exporting()
        and values.shape[1] >= FEWEST_ROWS
        and activation in _FUSED
        and onednn.supports(dtype)
    )


def _fused(rows: Tensor, layers: Sequence[tuple[Tensor, Tensor]], activation: str) -> Tensor:
    for weight, bias in layers[:-1]:
        rows = onednn.linear(rows, weight, bias, activation)
    return onednn.linear(rows, *layers[-1])
