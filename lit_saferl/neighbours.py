"""Direct links between the ranks of one machine.

Gloo passes each message through two more threads. Where every core runs a rank, those must first win a core back,
which takes longer than a small network's whole gradient step.
"""

import contextlib
import pickle
import socket
import struct
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from lit_saferl.errors import SafeRLError

MOST_RANKS = 8
"""Every pair exchanges in turn, which stops paying beyond a few."""


class Neighbours:
    """A Unix socket to each other rank. All ranks must make the same calls, in the same order."""

    def __init__(self, rank: int, links: dict[int, Connection]) -> None:
        self.rank, self.links = rank, dict(sorted(links.items()))

    def stacked(self, values: Tensor) -> Tensor:
        """Every rank's `values`, which are on the CPU, along a new first axis."""
        count = len(self.links) + 1
        flat = values.new_empty(count * values.numel())
        everyones = flat.view(count, *values.shape)
        everyones[self.rank] = values.detach()
        rows = flat.view(torch.uint8).numpy().reshape(count, values.nbytes)
        self._exchange(rows[self.rank], lambda other, link: link.recv_bytes_into(rows[other]))
        return everyones

    def gather(self, value: Any) -> list[Any]:
        """Every rank's `value`."""
        messages = {self.rank: pickle.dumps(value)}
        self._exchange(messages[self.rank], lambda other, link: messages.setdefault(other, link.recv_bytes()))
        return [pickle.loads(message) for _, message in sorted(messages.items())]

    def _exchange(self, message: Any, receive: Callable[[int, Connection], Any]) -> None:
        for other, link in self.links.items():
            try:
                # If both sent first, a message larger than the socket's buffer would block them both.
                if self.rank < other:
                    link.send_bytes(message)
                receive(other, link)
                if self.rank > other:
                    link.send_bytes(message)
            except BlockingIOError:
                raise SafeRLError(
                    f"Rank {other} has not answered rank {self.rank} within the strategy's timeout. "
                    "Its environment may be stuck; if it is only slow, raise DDPStrategy's timeout."
                ) from None
            except (EOFError, OSError):
                raise SafeRLError(f"Rank {other} has ended, so rank {self.rank} stops too. See its output.") from None


def connect() -> Neighbours | None:
    """None unless all ranks are on one machine, and can reach each other's sockets. Every rank must call it."""
    rank, count = distributed.get_rank(), distributed.get_world_size()
    if count > MOST_RANKS or not hasattr(socket, "AF_UNIX"):
        return None
    with contextlib.ExitStack() as stack:
        host, address = socket.gethostname(), None
        with contextlib.suppress(OSError):  # The temporary folder's path may be too long for a socket.
            # It lies in a folder that only this user can open.
            listener = stack.enter_context(Listener(family="AF_UNIX", backlog=count))
            address = listener.address
        places = _everyones((host, address))
        if not all(_everyones(all(there == host and path and Path(path).exists() for there, path in places))):
            return None
        links = {other: Client(places[other][1]) for other in range(rank)}
        for link in links.values():
            link.send(rank)
        for _ in range(rank + 1, count):
            link = listener.accept()
            links[link.recv()] = link
        store: Any = distributed.distributed_c10d._get_default_store()  # It is given the group's timeout.
        for link in links.values():
            _limit_waiting(link, store.timeout)
        return Neighbours(rank, links)


def _limit_waiting(link: Connection, timeout: timedelta) -> None:
    timeval = struct.pack("ll", max(1, int(timeout.total_seconds())), 0)
    with socket.fromfd(link.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
        for option in socket.SO_RCVTIMEO, socket.SO_SNDTIMEO:
            same.setsockopt(socket.SOL_SOCKET, option, timeval)


def _everyones(value: Any) -> list[Any]:
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
