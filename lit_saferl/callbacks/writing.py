"""Writing a checkpoint so that no crash, full disk or other program loses it or damages the one before it."""

from typing import Any

import lightning

from lit_saferl.algorithms.checkpoint_io import VerifiedCheckpointIO
from lit_saferl.files import AnyPath, store


class _StoringIO(VerifiedCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save = super().save_checkpoint
        store(path, lambda chosen: save(checkpoint, chosen))


def write(trainer: lightning.Trainer, path: AnyPath) -> None:
    """Every process must call it, to give its state. Only the first writes."""
    former, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, _StoringIO()
    try:
        trainer.save_checkpoint(path, weights_only=False)  # type: ignore[arg-type]
    finally:
        trainer.strategy.checkpoint_io = former
