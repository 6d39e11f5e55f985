"""Keeping evaluation from leaving a trace."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from lit_saferl.seeding import derive_seed, seed_globals


@contextmanager
def own_random_streams(seed: int) -> Iterator[None]:
    """Seed the global generators, from which many environments draw, and put them back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        try:
            seed_globals(derive_seed(seed, "global"))
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def frozen(module: torch.nn.Module) -> Iterator[None]:
    """No gradients, dropout, batch statistics or autocast: the module acts as it will once deployed."""
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for each, training in modes.items():
            each.training = training
