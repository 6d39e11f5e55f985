"""The precision of matrix products on a CUDA device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def tensor_cores(enabled: bool) -> Iterator[None]:
    """Within it, float32 products round their inputs to TF32, unless the user has chosen a precision.

    Torch's flag is global, and would otherwise also reach the user's simulator and the policy that is judged.
    """
    products = torch.backends.cuda.matmul
    if not enabled or products.fp32_precision != "none":
        yield
        return
    products.allow_tf32 = True  # torch.compile reads this older flag, and refuses to run if the two disagree.
    try:
        yield
    finally:
        products.allow_tf32 = False
        products.fp32_precision = "none"
