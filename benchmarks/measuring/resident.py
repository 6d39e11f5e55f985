"""The resident memory of `lit-saferl fit`."""

import resource
from pathlib import Path
from typing import Any

import lightning

from lit_saferl.callbacks.schedule import crossed
from measuring.fits import Instrument


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


class Gauge(Instrument):
    """Reads it in the epoch that completes each tenth of the budget."""

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self._seen = algorithm.steps
        type(self).figures = {"environment": algorithm.source.name, "tenths": []}

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if crossed(10 * self._seen, 10 * algorithm.steps, algorithm.total_steps):
            reading = {"steps": algorithm.steps, "epochs": trainer.current_epoch + 1, "resident_mib": resident_mib()}
            self.figures["tenths"].append(reading)
        self._seen = algorithm.steps
