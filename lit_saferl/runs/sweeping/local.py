"""Jobs on this machine, each in a worker process.

loky starts the workers, because it sends lambdas and a script's own classes, and needs no `__main__` guard.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from pathlib import Path

import loky
import psutil

from lit_saferl.envs.orphans import POLL_SECONDS, is_alive
from lit_saferl.runs.sweeping.job import STOP_SECONDS, Job, run_job

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_busy = threading.Lock()
"""Held in a worker while it has a job."""


class LocalCores:
    """Each calling thread has a worker of its own, so that a crash takes only its own run along."""

    def __init__(self) -> None:
        self.cores: int = loky.cpu_count()
        self._workers: dict[int, loky.ProcessPoolExecutor] = {}
        self._processes: list[psutil.Process] = []
        self._closed = False

    def run(self, job: Job, folder: Path) -> str | None:
        thread = threading.get_ident()
        try:
            if thread not in self._workers:
                self._workers[thread] = loky.ProcessPoolExecutor(
                    1, initializer=_begin_worker, initargs=(os.getpid(),), env=ONE_THREAD
                )
                self._processes.append(psutil.Process(self._workers[thread].submit(os.getpid).result()))
            return "It was stopped." if self._closed else self._workers[thread].submit(_run, job, folder).result()
        except (BrokenExecutor, CancelledError) as error:
            self._workers.pop(thread).shutdown(kill_workers=True)
            codes = str(error).partition("The exit codes of the workers are ")[2].partition("\n")[0]
            return f"Its process died: {codes or error}. SIGKILL often means too little memory."
        except Exception as error:  # The job could not be sent, or its folder not be written.
            return f"{type(error).__name__}: {error}"

    def close(self) -> None:
        """A run that is under way gets time to save."""
        self._closed = True
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        while any(map(is_alive, self._processes)) and time.monotonic() < deadline:
            time.sleep(0.02)
        for worker in list(self._workers.values()):
            worker.shutdown(kill_workers=True)


def _run(job: Job, folder: Path) -> str | None:
    with _busy:
        failure = run_job(job, folder)
    if failure == f"SystemExit: {128 + signal.SIGTERM}":
        os._exit(128 + signal.SIGTERM)
    return failure


def _begin_worker(parent: int) -> None:
    multiprocessing.set_start_method(None, force=True)  # An environment's own workers start as they usually do.
    if sys.platform != "win32":
        os.setpgrp()  # Ctrl-C reaches only the parent, which passes it on once.
    threading.Thread(target=_end_with, args=(psutil.Process(parent),), daemon=True).start()


def _end_with(parent: psutil.Process) -> None:
    """A parent that was killed outright cannot stop its workers."""
    while is_alive(parent):
        time.sleep(POLL_SECONDS)
    psutil.Process().terminate()
    _busy.acquire(timeout=STOP_SECONDS)
    os._exit(1)
