"""PPO and PPOLag beside rsl_rl's PPO, on a simulator of tensors and one CPU core. Needs Linux.

    pip install "rsl-rl-lib~=6.1"
    python -m benchmarks.tensor_speed

These are the drones of `make gpu-check`, with the same rollouts, layers and minibatches on both sides.
"""

import contextlib
import os
import sys

import torch

import lit_saferl
from benchmarks.gpu_check import rsl_rl_on_drones
from benchmarks.gpu_check.on_drones import on_drones
from benchmarks.gpu_check.sizes import FULL
from benchmarks.gpu_check.timing import brief_run
from benchmarks.records import RESULTS, append, compared_rates

SIZES = FULL._replace(device="cpu", envs=1024, timed_seconds=3, settling_epochs=2)
PAIRS = 3


def timed_pair(kind: type) -> tuple[float, float]:
    """Our steps a second, and rsl_rl's."""
    algorithm = on_drones(kind, SIZES, optimization={"target_kl": None})  # rsl_rl makes every pass.
    with contextlib.redirect_stdout(sys.stderr):
        ours, theirs = brief_run(algorithm, SIZES, accelerator="cpu"), rsl_rl_on_drones.rate(SIZES)
    return ours["steps_per_s"], theirs["steps_per_s"]


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    for kind in lit_saferl.PPO, lit_saferl.PPOLag:
        figures = compared_rates([timed_pair(kind) for _ in range(PAIRS)], target=1)
        case = {"case": f"{kind.__name__}, {SIZES.envs:,} drones", "against": "rsl_rl's PPO"}
        append(RESULTS / "speed.jsonl", case | figures)


if __name__ == "__main__":
    main()
