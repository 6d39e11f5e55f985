"""Work on independent copies, spread over threads."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any


class Threads:
    """A pool that starts when it is first needed. It only helps work that releases the GIL."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._size = 0

    def spread(self, work: Callable[[Any], object], items: Sequence[Any], threads: int) -> None:
        """Call `work` on every item, using at most `threads` threads, of which the caller's is one."""
        extra = min(threads, len(items)) - 1
        if extra < 1:
            for item in items:
                work(item)
            return
        if self._pool is None or self._size < extra:
            self.close()
            self._pool, self._size = ThreadPoolExecutor(extra, "lit_saferl"), extra
        # One queue for all, so that a thread that wakes late or meets hard contacts holds nobody up.
        waiting = deque(items)
        futures = [self._pool.submit(_drain, work, waiting) for _ in range(extra)]
        try:
            _drain(work, waiting)
        finally:
            started = [future for future in futures if not future.cancel()]
            wait(started)
        for future in started:
            future.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Threads, ()


def _drain(work: Callable[[Any], object], waiting: deque[Any]) -> None:
    while True:
        try:
            item = waiting.popleft()
        except IndexError:
            return
        work(item)
