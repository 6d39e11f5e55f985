"""Independent random streams from one seed."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(seed: int, *path: int | str) -> int:
    """A 63-bit seed for the stream named by `path`, such as ("environment", 3).

    Adding an index to a seed would make neighbouring runs share streams.
    """
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0]) >> 1


def default_seed() -> int:
    """The seed that torch was given. If it was given none, a new one at each call, so that runs in one process differ.

    A seed of 2**32 or more looks like torch's own random one. The seeds are then drawn from its stream.
    """
    given = torch.initial_seed()
    return given if given < 2**32 else int(torch.randint(2**32, (), device="cpu"))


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


@contextmanager
def one_thread() -> Iterator[None]:
    """On several, torch rounds differently, and a seed's first weights would depend on the number of cores."""
    former = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(former)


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
