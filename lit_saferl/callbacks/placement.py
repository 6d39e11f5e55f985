"""Where a run's work happens: devices and threads."""

import os
import sys
from typing import Any

import lightning
import torch

from lit_saferl.algorithms.base import Algorithm
from lit_saferl.errors import SettingError
from lit_saferl.settings import checked_number

SMALL_NETWORK = 200_000
"""Below this many weights, waking threads or a GPU costs more than a policy's matrix products."""
MOST_THREADS = 16


class Placement(lightning.Callback):
    """Chooses thread counts and the acting device, and says once what it chose.

    Args:
        torch_threads: By default 1 for a small policy, and otherwise the cores that this process may use.
            The former count is restored afterwards.
        simulator_threads: For built-in tasks; by default the cores that this process may use. Results do not
            depend on it.
        acting_device: Where the policy acts. By default a small one acts beside the simulator, and a large one
            where it learns.
    """

    def __init__(
        self, torch_threads: int | None = None, simulator_threads: int | None = None, acting_device: str | None = None
    ) -> None:
        self.torch_threads = _checked_threads("Placement.torch_threads", torch_threads)
        self.simulator_threads = _checked_threads("Placement.simulator_threads", simulator_threads)
        self.acting_device = None if acting_device is None else _checked_device(acting_device)
        self._former_threads: int | None = None
        self._said = False

    def place(self, algorithm: Algorithm, processes: int = 1) -> None:
        """Apply the choices, sharing the cores among this machine's `processes`, until `restore`."""
        cores, small = min(max(usable_cores() // processes, 1), MOST_THREADS), _is_small(algorithm.policy)
        self._former_threads = self._former_threads or torch.get_num_threads()
        torch.set_num_threads(self.torch_threads or (1 if small else cores))
        algorithm.simulator_threads = self.simulator_threads or cores
        algorithm.acting_device = self.acting_device or (algorithm.simulator_device if small else algorithm.device)

    def restore(self) -> None:
        if self._former_threads is not None:
            torch.set_num_threads(self._former_threads)
            self._former_threads = None

    def on_fit_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self.place(algorithm, trainer.num_devices)
        if trainer.is_global_zero and not self._said:
            dtype = str(next(algorithm.parameters()).dtype).removeprefix("torch.")
            mixed = " with bfloat16 autocast" if trainer.precision == "bf16-mixed" else ""
            print(
                f"Networks on {algorithm.device} in {dtype}{mixed}, acting on {algorithm.acting_device}; "
                f"threads: {torch.get_num_threads()} for torch, up to {algorithm.simulator_threads} for the simulator",
                file=sys.stderr,
            )
        self._said = True

    def on_test_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self.on_fit_start(trainer, algorithm)

    def teardown(self, trainer: lightning.Trainer, algorithm: Any, stage: str) -> None:
        self.restore()

    def on_exception(self, trainer: lightning.Trainer, algorithm: Any, exception: BaseException) -> None:
        self.restore()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_small(policy: torch.nn.Module) -> bool:
    # A convolution does far more work than its weights suggest.
    convolves = any(isinstance(module, torch.nn.Conv2d) for module in policy.modules())
    return not convolves and sum(weights.numel() for weights in policy.parameters()) < SMALL_NETWORK


def _checked_threads(name: str, count: int | None) -> int | None:
    return None if count is None else checked_number(name, count, whole=True, least=1, most=1024)


def _checked_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingError(
            f"Placement.acting_device {name!r} is not a device of this machine. Use cpu, or a GPU such as cuda:0."
        ) from error
