"""Every reduction across data-parallel processes. With one process, each returns its input."""

from typing import Any

import torch.distributed as distributed
from torch import Tensor


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def total(values: Tensor) -> Tensor:
    """The elementwise sum over processes, on the device of `values`."""
    if count() == 1:
        return values
    summed = values.detach().to("cuda" if distributed.get_backend() == "nccl" else values.device, copy=True)
    distributed.all_reduce(summed)
    return summed.to(values.device)


def average(values: Tensor) -> Tensor:
    """The elementwise mean over processes."""
    return values if count() == 1 else total(values) / count()


def gather(value: Any) -> list[Any]:
    """Every process's `value`, by rank."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    distributed.all_gather_object(values, value)
    return values
