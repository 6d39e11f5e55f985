"""Matrix products through oneDNN: the only use of torch's private names, which tests/test_private_names.py checks.

Torch's own products go to MKL, which does not use AVX-512 on AMD's processors. GAINS
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

LARGE = 2**23
"""From so many multiplications, oneDNN's speed repays the cost of calling it."""


def is_large(values: Tensor, weight: Tensor) -> bool:
    """Whether one network's product of (..., rows, inputs) with a layer is better sent to oneDNN."""
    return (
        not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))  # First: a traced size is no number.
        and values.shape[-2] * weight.shape[-2] * weight.shape[-1] >= LARGE
        and values.is_cpu
        and values.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
    )


def linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As torch's, for (rows, inputs), but with no second derivative where it is large."""
    return _Linear.apply(values, weight, bias) if is_large(values, weight) else functional.linear(values, weight, bias)


def supports(dtype: torch.dtype) -> bool:
    exact = dtype == torch.float32
    return torch.backends.mkldnn.is_available() and (
        exact or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """`activation(left @ right.T + bias)`, by the operator that torch.compile itself emits for a layer on a CPU."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, activation, [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return product(values, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), needs, of_weight = context.saved_tensors, context.needs_input_grad, None
        if needs[1]:  # In the weight's own layout, so that nothing has to transpose it later.
            of_weight = product(gradient.T, values.T) if weight.is_contiguous() else product(values.T, gradient.T).T
        return product(gradient, weight.T) if needs[0] else None, of_weight, gradient.sum(0) if needs[2] else None
