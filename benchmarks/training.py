"""What the learning benchmarks share: a bare training run, and a result file that lets a sweep resume."""

import json
import logging
import multiprocessing
import subprocess
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import lightning
import torch

RESULTS = Path(__file__).parent / "results"


def train(algorithm: Any, callbacks: Sequence[lightning.Callback] = (), precision: Any = None) -> Any:
    """Fit on one CPU thread, with no logs or checkpoints."""
    torch.set_num_threads(1)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    lightning.Trainer(
        accelerator="cpu",
        precision=precision,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=list(callbacks),
    ).fit(algorithm)
    return algorithm


def sweep(
    run: Callable[[dict[str, Any]], dict[str, Any]],
    cases: list[dict[str, Any]],
    path: Path,
    jobs: int,
    threads: bool = False,
) -> list[dict[str, Any]]:
    """A row for each case. Rows are appended to `path` as they finish, and those already there are not run again.

    `threads` suits a `run` that only waits for a process of its own.
    """
    git = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True, cwd=RESULTS.parent)
    if missing := [case for case in cases if not recorded([case], path)]:
        with (ThreadPool if threads else multiprocessing.get_context("spawn").Pool)(jobs) as pool:
            for row in pool.imap_unordered(run, missing):
                line = json.dumps({**row, "commit": git.stdout.strip()})
                print(line, flush=True)
                with path.open("a") as file:
                    file.write(line + "\n")
    return recorded(cases, path)


def recorded(cases: list[dict[str, Any]], path: Path) -> list[dict[str, Any]]:
    """The row in `path` of each case that has one."""
    rows = rows_in(path)
    found = (next((row for row in rows if case.items() <= row.items()), None) for case in cases)
    return [row for row in found if row is not None]


def rows_in(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
