"""Writing a checkpoint so that no crash or full disk damages the one before it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_saferl.errors import CheckpointError
from lit_saferl.files import replacing


def write(trainer: lightning.Trainer, path: Path) -> None:
    """Every process must call it, to give its state. Only the first writes."""
    former, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, _Beside()
    try:
        trainer.save_checkpoint(path, weights_only=False)
    finally:
        trainer.strategy.checkpoint_io = former


def copy(source: Path, target: Path) -> None:
    with _staging(target) as staged:
        shutil.copyfile(source, staged)


class _Beside(TorchCheckpointIO):
    """Lightning's own goes through memory and then the system's temporary folder, which may be another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with _staging(Path(path)) as staged, staged.open("wb") as file:
            torch.save(checkpoint, file)


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as staged:
            yield staged
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch fails again as it closes the file.
        if not isinstance(cause, OSError):
            raise
        raise CheckpointError(
            f"Cannot save {path}: {cause.strerror}. The checkpoints already there are whole. Make room, and resume."
        ) from error
