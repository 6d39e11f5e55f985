"""A run's loggers: its own two, and those of `--trainer.logger`."""

import os
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch.loggers import Logger, WandbLogger

from lit_saferl.cli.events import Events
from lit_saferl.cli.metrics_file import MetricsFile
from lit_saferl.files import AnyPath


def loggers_for(folder: AnyPath, resumed_steps: int, given: Sequence[Logger]) -> list[Logger]:
    for logger in given:
        if isinstance(logger, WandbLogger):
            _attach(logger, folder)
    return [Events(folder, resumed_steps), MetricsFile(folder, resumed_steps), *given]


def _attach(logger: WandbLogger, folder: AnyPath) -> None:
    """Unless the user chose otherwise, its run has the folder's name and keeps its files there."""
    # The logger was made before the folder was known, and has no setters. It starts its run at the first use.
    options = logger._wandb_init
    if options["dir"] == "." and isinstance(folder, Path):
        options["dir"] = logger._save_dir = os.environ.get("WANDB_DIR", str(folder))
    if options["name"] is None and "WANDB_NAME" not in os.environ:
        options["name"] = logger._name = folder.resolve().name
