"""Measures the library on a GPU, beside rsl_rl and beside the CPU, and prints each figure beside its target.

    python -m benchmarks.gpu_check [CASE ...] [--mjlab-python PATH] [--minutes 25] [--rehearse]

Each case adds a row to the result file, and its output is kept in a new folder under runs/.
"""

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu_check.cases import CASES
from benchmarks.gpu_check.isolation import figures_of
from benchmarks.gpu_check.targets import Results, succeeded, table
from benchmarks.records import RESULTS, RUNS, append

MINUTES = 25


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"From: {', '.join(CASES)}.")
    parser.add_argument("--mjlab-python", default=sys.executable, help="The Python of an environment that has mjlab.")
    parser.add_argument("--minutes", type=float, default=MINUTES, help="For all. Each case's own time grows with it.")
    parser.add_argument("--rehearse", action="store_true", help="At tiny sizes, with the simulators on the CPU.")
    parser.add_argument("--output", type=Path, help="By default results/gpu.jsonl, or for a rehearsal, in runs/.")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"There is no case {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
    if not shutil.which(options.mjlab_python):
        parser.error(f"{options.mjlab_python} is not a program. Give --mjlab-python the path of a Python.")
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. Install a CUDA build of torch, or add --rehearse.")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    RUNS.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="gpu-check-", dir=RUNS))
    names = [name for name in CASES if name in options.cases]
    output = options.output or (folder if options.rehearse else RESULTS) / "gpu.jsonl"
    gpu = None if options.rehearse else torch.cuda.get_device_name()

    def measure(name: str) -> dict[str, Any]:
        case, file = CASES[name], folder / f"{name}.json"
        python = options.mjlab_python if case.needs == "mjlab" else sys.executable
        command = [python, "-m", "benchmarks.gpu_check.cases", name, str(file), *["--rehearse"] * options.rehearse]
        own_seconds = case.most_seconds * max(options.minutes / MINUTES, 1)
        return figures_of(command, file, min(own_seconds, deadline - time.monotonic()))

    results: Results = {}
    side_by_side = [name for name in names if not CASES[name].timed]
    with ThreadPoolExecutor() as pool:
        for group in side_by_side, *([name] for name in names if CASES[name].timed):
            for name, figures in zip(group, pool.map(measure, group), strict=True):
                results[name] = figures
                append(output, {"case": name, **figures, "gpu": gpu, "torch": torch.__version__})
    print(f"\n{table(results)}\n\nThe figures are in {output}, and each case's output is in {folder}.")
    return 0 if succeeded(results) else 1


if __name__ == "__main__":
    sys.exit(main())
