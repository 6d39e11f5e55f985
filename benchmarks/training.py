"""What the learning benchmarks share: a run, bare or by the command line, and a result file that a sweep resumes."""

import json
import logging
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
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


def timed_fit(folder: Path, settings: Mapping[str, Any]) -> int:
    """Run `lit-saferl fit` on one CPU thread, with `settings` by their flags' names. Returns its seconds."""
    settings = {
        **settings,
        "placement.simulator_threads": 1,
        "placement.torch_threads": 1,
        "trainer.accelerator": "cpu",
        "trainer.default_root_dir": folder,
    }
    command = [sys.executable, RESULTS.parents[1] / "cli.py", "fit", *(f"--{k}={v}" for k, v in settings.items())]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    if done.returncode:
        raise RuntimeError(f"The run in {folder} failed:\n{done.stderr}")
    return round(time.perf_counter() - start)


def figures(report: Mapping[str, Any]) -> dict[str, Any]:
    """What a row keeps of a run's `report.json`, or of the `best` in it."""
    return {
        "return": round(report["return"]["mean"], 2),
        "cost": round(report["costs"][0]["mean"], 2),
        "episodes": report["episodes"],
        "verdict": report["verdict"],
    }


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
    rows = rows_in(path)
    if missing := [case for case in cases if _row_of(case, rows) is None]:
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
    return [row for case in cases if (row := _row_of(case, rows)) is not None]


def _row_of(case: dict[str, Any], rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    return next((row for row in rows if case.items() <= row.items()), None)


def rows_in(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
