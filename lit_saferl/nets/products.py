"""A layer's matrix product and its gradient, by the faster library."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

LARGE = 2**23
"""From so many multiplications a member, oneDNN's speed repays a call for each, and the copies between them."""


def is_large(values: Tensor, weight: Tensor) -> bool:
    """Whether so many rows through this layer are better sent to oneDNN."""
    return (
        values.shape[1] * weight.shape[1] * weight.shape[2] >= LARGE
        and values.is_cpu
        and values.dtype == torch.float32
        and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        and torch.backends.mkldnn.is_available()
    )


def stacked_linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(members, rows, inputs) @ (members, inputs, outputs) + (members, 1, outputs)."""
    return _ByMember.apply(values, weight, bias) if is_large(values, weight) else torch.baddbmm(bias, values, weight)


def linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As torch's, for (rows, inputs), but with no second derivative where it is large."""
    if len(values) * weight.numel() >= LARGE:
        return stacked_linear(values[None], weight.T[None], bias[None, None]).squeeze(0)
    return functional.linear(values, weight, bias)


def _products(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`. Torch's own products go to MKL, which on AMD's processors reaches half of this rate."""
    product = torch.ops.mkldnn._linear_pointwise.default
    return torch.stack([product(rows, own, None, "none", [], "") for rows, own in zip(left, right, strict=True)])


class _ByMember(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return _products(values, weight.mT).add_(bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needs = context.saved_tensors, context.needs_input_grad
        return (
            _products(gradient, weight) if needs[0] else None,
            _products(values.mT, gradient.mT) if needs[1] else None,
            gradient.sum(1, keepdim=True) if needs[2] else None,
        )
