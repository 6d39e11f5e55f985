"""Keeping evaluation from leaving a trace."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from lit_saferl.seeding import derive_seed, seed_globals


@contextmanager
def own_random_streams(seed: int) -> Iterator[None]:
    """Seed the global generators, from which many environments draw, and put them back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    mps = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    with torch.random.fork_rng(devices):
        try:
            seed_globals(derive_seed(seed, "global"))
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002
            if mps is not None:
                torch.mps.set_rng_state(mps)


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
