"""A quicker tanh for minibatches. Torch's own goes through MKL, where it takes over twice as long on AMD CPUs."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_exporting

FEW = 16_384
"""With fewer elements, the extra calls cost more than they save."""


def tanh(values: Tensor) -> Tensor:
    """Equal to `torch.tanh` within float32's rounding of 1."""
    if is_exporting() or values.numel() < FEW or values.dtype != torch.float32 or not values.is_cpu:
        return values.tanh()
    return _BySigmoid.apply(values)


class _BySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        outputs = (2 * values).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)
