"""The conditions of a measurement. Nothing here imports torch or NumPy, which start threads when imported."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

BENCHMARKS = Path(__file__).parents[1]
RESULTS = BENCHMARKS / "results"
CHEETAH = "SafetyHalfCheetahVelocity-v1"
TIMED_STEPS = 2_000_000


def parse(parser: argparse.ArgumentParser, args: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
    """The script's own options, and the arguments after `--`, which are for `lit-saferl fit`."""
    args = list(sys.argv[1:] if args is None else args)
    split = args.index("--") if "--" in args else len(args)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    options = parser.parse_intermixed_args(args[:split])
    return options, args[split + 1 :]


def pin(core: int | None) -> None:
    """Keep this process and its children to one thread on one core, by default the last that it may use."""
    allowed = os.sched_getaffinity(0)
    if core is not None and core not in allowed:
        raise SystemExit(f"--core must be one of {sorted(allowed)}, not {core}.")
    os.sched_setaffinity(0, {max(allowed) if core is None else core})
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()


def conditions() -> dict[str, Any]:
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    packages = ("lit-saferl", "torch", "lightning", "mujoco", "gymnasium", "numpy")
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": subprocess.run(describe, cwd=BENCHMARKS, capture_output=True, text=True).stdout.strip() or None,
        "cpu": processor(),
        "cores": sorted(os.sched_getaffinity(0)),
        "load_average": os.getloadavg()[0],
        "versions": {"python": platform.python_version(), **{name: version(name) for name in packages}},
    }


def save(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=2) + "\n")
