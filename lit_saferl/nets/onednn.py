"""Layers through oneDNN, for planning. A test checks the private names of torch that it uses.

It is kept because a pass through a planner's ensemble (5 members, 1,500 rows, 200 wide) is about 20% faster than
with `baddbmm`, and larger batches gain more.
"""

import torch
from torch import Tensor


def supports(dtype: torch.dtype) -> bool:
    return torch.backends.mkldnn.is_available() and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def linear(rows: Tensor, weight: Tensor, bias: Tensor, activation: str = "none") -> Tensor:
    """`activation(rows @ weight.T + bias)`, by the operator that torch.compile itself emits for a layer on a CPU."""
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, activation, [], "")
