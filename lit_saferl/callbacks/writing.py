"""Writing a checkpoint so that no crash, full disk or other program loses it or damages the one before it."""

import lightning

from lit_saferl.algorithms.checkpoint_io import VerifiedCheckpointIO
from lit_saferl.files import AnyPath


def write(trainer: lightning.Trainer, path: AnyPath) -> None:
    """Every process must call it, to give its state. Only the first writes."""
    former, trainer.strategy.checkpoint_io = trainer.strategy.checkpoint_io, VerifiedCheckpointIO(owns_names=True)
    try:
        trainer.save_checkpoint(path, weights_only=False)  # type: ignore[arg-type]
    finally:
        trainer.strategy.checkpoint_io = former
