"""PPOLag's seconds of training until it earns 2900 within the limit on HalfCheetahVelocity, beside an earlier commit's.

    python -m benchmarks.time_to_return [--against 047dec3] [--seeds 0 1] [--no-preset]

Each run has one core, and the two commits take turns. Evaluations are left out of the time. Needs Linux and a clone.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import lightning
import torch

import lit_saferl

ROOT = Path(__file__).parents[1]
ENV, RETURN, LIMIT = "SafetyHalfCheetahVelocity-v1", 2900, 25
EVERY_STEPS, EPISODES, STEPS_WITHOUT_PRESET = 50_000, 20, 3_000_000


class Race(lightning.Callback):
    """Stops at the first evaluation that reaches the goal."""

    def __init__(self) -> None:
        self.seconds, self.looks = 0.0, 0
        self.reached: dict[str, float] | None = None

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self.since = time.perf_counter()

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if (looks := algorithm.steps // EVERY_STEPS) == self.looks:
            return
        self.seconds, self.looks = self.seconds + time.perf_counter() - self.since, looks
        for episodes in 2, EPISODES:  # The first two spare a hopeless policy the rest.
            report = lit_saferl.evaluate(algorithm.policy, ENV, episodes, seed=looks + episodes * 1000)
            if report.returns.mean() < 0.98 * RETURN:
                break
        if report.returns.mean() >= RETURN and report.costs.mean() <= LIMIT:
            self.reached, trainer.should_stop = {"steps": algorithm.steps, "seconds": round(self.seconds, 1)}, True
        self.since = time.perf_counter()


def race(seed: int, preset: bool) -> None:
    """It uses nothing that the first release lacks, since it also runs on that."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    torch.set_num_threads(1)
    kind, watch = lit_saferl.PPOLag, Race()
    algorithm = kind.from_preset(ENV, seed=seed) if preset else kind(ENV, seed=seed, total_steps=STEPS_WITHOUT_PRESET)
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    lightning.Trainer(accelerator="cpu", callbacks=[watch], **quiet).fit(algorithm)
    print(json.dumps(watch.reached or {"steps": None, "seconds": math.inf}))


def measured(tree: Path, seed: int, preset: bool) -> dict[str, Any]:
    command = [sys.executable, __file__, "--race", "--seeds", str(seed), *["--no-preset"] * (not preset)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree)}, stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", default="047dec3")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--no-preset", dest="preset", action="store_false")
    parser.add_argument("--race", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.race:
        race(args.seeds[0], args.preset)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", args.against], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for seed in args.seeds:
            now, then = (measured(tree, seed, args.preset) for tree in (ROOT, Path(folder)))
            row = {"seed": seed, "preset": args.preset, "now": now, args.against: then}
            print(json.dumps(row | {"share": round(now["seconds"] / then["seconds"], 2)}), flush=True)


if __name__ == "__main__":
    main()
