"""Runs the CUDA tests, and then times the CPU beside the GPU on four kinds of work.

    python -m benchmarks.gpu_check [--seconds 30] [--devices cpu cuda]

Each run trains for the same wall time, so the whole takes a known few minutes on any machine.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import lightning
import numpy as np
import torch
from tabulate import tabulate

import lit_saferl
from benchmarks.training import RESULTS
from lit_saferl.callbacks import Placement
from lit_saferl.runs.console import quiet

TESTS = Path(__file__).parents[1] / "tests/algorithms/test_cuda.py"
TEST_SECONDS = 240


class Camera(gymnasium.Env):
    """Frames of Atari's size, which cost nothing to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.frame = self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)
        return self.frame, {}

    def step(self, action: Any) -> Any:
        return self.frame, float(action), False, False, {"cost": float(action == 3)}


class Masses:
    """A tensor simulator of damped masses, which resets itself."""

    num_envs, max_episode_length = 4096, 200
    single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (48,))
    single_action_space = gymnasium.spaces.Box(-1, 1, (12,))

    def __init__(self, device: str) -> None:
        self.state, self.time = torch.zeros(self.num_envs, 48, device=device), 0

    def reset(self, seed: int | None = None) -> Any:
        self.state, self.time = torch.randn_like(self.state), 0
        return self.state, {}

    def step(self, action: torch.Tensor) -> Any:
        self.state, self.time = 0.9 * self.state + 0.1 * action.repeat(1, 4), self.time + 1
        reward, cost = self.state[:, 0], self.state[:, 0].relu()
        ended = torch.full_like(reward, self.time == self.max_episode_length, dtype=torch.bool)
        if self.time == self.max_episode_length:
            self.reset()
        return self.state, reward, ended & False, ended, {"cost": cost}


SOON = {"warmup_steps": 512}
WORK: dict[str, Callable[[str], Any]] = {
    "images": lambda device: lit_saferl.PPOLag(Camera, cost_limit=5, max_episode_steps=50, rollout={"size": 512}),
    "SACLag": lambda device: lit_saferl.SACLag("SafetyHalfCheetahVelocity-v1", replay=SOON),
    "planning": lambda device: lit_saferl.CCEPETS("Cruise-v0", replay=SOON),
    "tensor simulator": lambda device: lit_saferl.PPOLag(
        Masses, env_kwargs={"device": device}, cost_limit=50, total_steps=1e10, rollout={"size": 24 * 4096}
    ),
}


class Rate(lightning.Callback):
    """Steps a second, from the end of the first epoch that follows any warm-up."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.rate = seconds, 0.0
        self.start: tuple[float, int] | None = None

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        now = time.perf_counter()  # An epoch ends by reading its metrics, so the device has finished.
        if self.start is None:
            self.start = (now, algorithm.steps) if algorithm.steps > SOON["warmup_steps"] else None
            return
        self.rate = (algorithm.steps - self.start[1]) / (now - self.start[0])
        trainer.should_stop = now - self.start[0] >= self.seconds


@quiet()
def steps_per_second(work: str, device: str, seconds: float) -> float:
    bare = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    options: dict[str, Any] = {**bare, "accelerator": device, "devices": 1}
    lightning.Trainer(callbacks=[Placement(), rate := Rate(seconds)], **options).fit(WORK[work](device))
    return round(rate.rate, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    options = parser.parse_args()
    status, on_gpu = 0, "cuda" in options.devices
    if on_gpu:
        if not torch.cuda.is_available():
            sys.exit("torch finds no CUDA device. Install a CUDA build: .venv/bin/pip install --force-reinstall torch")
        status = subprocess.run([sys.executable, "-m", "pytest", "-q", TESTS], timeout=TEST_SECONDS).returncode
    rates = {work: {each: steps_per_second(work, each, options.seconds) for each in options.devices} for work in WORK}
    print(tabulate([[work, *row.values()] for work, row in rates.items()], ["Steps/s", *options.devices]))
    if on_gpu:
        record = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "tests_pass": not status, **rates}
        (RESULTS / "gpu.json").write_text(json.dumps(record, indent=1) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
