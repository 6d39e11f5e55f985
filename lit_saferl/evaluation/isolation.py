"""Keeping evaluation from leaving a trace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def frozen(module: torch.nn.Module) -> Iterator[None]:
    """No dropout, batch statistics or autocast: the module acts as it will once deployed."""
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        with ExitStack() as stack:
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        for each, training in modes.items():
            each.training = training
