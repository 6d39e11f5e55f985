"""Independent random streams from one seed."""

import random
import zlib

import numpy as np
import torch


def derive_seed(seed: int, *path: int | str) -> int:
    """A 63-bit seed for the stream named by `path`, such as ("environment", 3).

    Adding an index to a seed would make neighbouring runs share streams.
    """
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0]) >> 1


def seed_globals(seed: int, devices: bool = True) -> None:
    """Seed the global generators of Python, NumPy and torch, from which many environments draw.

    A forked process cannot use its parent's `devices`.
    """
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.default_generator.manual_seed(seed % 2**32)
    if devices and torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    if devices and torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)
