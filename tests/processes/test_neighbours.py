"""Three ranks of one machine, exchanging over their own sockets."""

import os
from datetime import timedelta
from multiprocessing import Pipe

import pytest
import torch

from lit_saferl import distributed, neighbours
from lit_saferl.errors import SafeRLError
from tests.processes.launching import loopback


def values(rank):
    larger_than_a_buffer = torch.arange(500_000.0) + rank
    strided = (torch.arange(6).view(2, 3) * rank).T
    return [
        torch.tensor(rank == 1),
        torch.zeros(0, 2),
        strided,
        torch.full((1,), rank).bfloat16(),
        larger_than_a_buffer,
    ]


def exchange(rank, environment):
    os.environ.update(environment)
    torch.distributed.init_process_group("gloo", rank=rank, world_size=3)
    assert distributed.gather({"rank": rank}) == [{"rank": each} for each in range(3)]
    torch.distributed.all_gather = None
    for own, *everyones in zip(values(rank), *map(values, range(3)), strict=True):
        torch.testing.assert_close(distributed.stacked(own), torch.stack(everyones), rtol=0, atol=0)
    assert distributed.average(torch.tensor(float(rank))) == 1
    if rank < 2:
        with pytest.raises(SafeRLError, match="Rank 2 has ended"):
            distributed.gather(rank)


def test_all_get_the_same_values_and_learn_when_one_ends():
    torch.multiprocessing.spawn(exchange, (loopback(),), nprocs=3)


def test_a_silent_rank_is_given_up_after_the_timeout():
    own, silent = Pipe()
    neighbours._limit_waiting(own, timedelta(seconds=1))
    with silent, pytest.raises(SafeRLError, match="Rank 1 has not answered"):
        neighbours.Neighbours(0, {1: own}).gather(None)
