"""Times PPOLag on HalfCheetah with one rank and with two, and judges the two-rank run's final report. Needs Linux.

    python -m benchmarks.ranks [--seed 0]

Rates are by the clock over the same first steps, with evaluation, logging and checkpoints. One rank is timed before
and after the two, against the machine's drift. Exits with 1 if a target is missed.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.measuring import sitting

TIMED_STEPS, ROLLOUT, TARGET = 409_600, 4096, 1.6


def train(ranks: int, cores: list[int], seed: int) -> dict[str, Any]:
    flags = ["--model=PPOLag", f"--model.env={sitting.CHEETAH}", f"--model.total_steps={sitting.DEMO_STEPS}"]
    flags += [f"--seed_everything={seed}", "--trainer.accelerator=cpu", f"--trainer.devices={ranks}"]
    if ranks == 1:
        flags += [f"--trainer.max_epochs={TIMED_STEPS // ROLLOUT}", "--report.episodes=1"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, sitting.BENCHMARKS.parent / "cli.py", "fit", *flags, "--trainer.default_root_dir", folder],
            check=True,
            stdout=sys.stderr,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        events = EventAccumulator(folder).Reload().Scalars("TotalEnvSteps")
        rows = list(csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines()))
        report = json.loads(Path(folder, "report.json").read_text())
    first, *_, last = (each for each in events if each.step <= TIMED_STEPS)
    figures = {
        "ranks": ranks,
        "cores": len(cores),
        "steps_per_s": (last.step - first.step) / (last.wall_time - first.wall_time),
        **{name: statistics.median(float(row[name]) for row in rows) for name in ("Time/Rollout", "Time/Update")},
    }
    ending = {"return": report["return"]["mean"], "cost": report["costs"][0]["mean"], "verdict": report["verdict"]}
    return figures if ranks == 1 else {**figures, **ending, "seconds": events[-1].wall_time - first.wall_time}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=sitting.RESULTS / "ranks.json")
    args = parser.parse_args()
    cores, conditions = sorted(os.sched_getaffinity(0))[-2:], sitting.conditions()
    if len(cores) < 2:
        parser.error("this needs two cores")
    layouts = (1, cores[:1]), (2, cores), (1, cores[:1]), (1, cores)
    before, both, after, threaded = runs = [train(*layout, args.seed) for layout in layouts]
    ratio = both["steps_per_s"] / statistics.mean([before["steps_per_s"], after["steps_per_s"]])
    sitting.save(args.out, {**conditions, "seed": args.seed, "ratio": ratio, "runs": runs})
    print(*map(json.dumps, runs), sep="\n")
    print(f"Two ranks: {ratio:.2f}× one on one core, {both['steps_per_s'] / threaded['steps_per_s']:.2f}× one on two.")
    return int(ratio < TARGET or both["verdict"] != "within")


if __name__ == "__main__":
    sys.exit(main())
