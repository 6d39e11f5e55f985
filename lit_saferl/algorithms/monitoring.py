"""Making callbacks, Lightning's own among them, see this epoch's metrics and act on them."""

import time
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import Tensor


class MetricsRow(dict[str, float]):
    """An epoch's metrics. Each value appears in the Trainer's `callback_metrics` as soon as it is set."""

    def __init__(self, callback_metrics: dict[str, Tensor]) -> None:
        super().__init__()
        self._callback_metrics = callback_metrics

    def __setitem__(self, name: str, value: float) -> None:
        super().__setitem__(name, value)
        self._callback_metrics[name] = torch.as_tensor(value)

    def update(self, *rows: Any, **values: float) -> None:
        for name, value in dict(*rows, **values).items():
            self[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy must not write to the Trainer.


class FinishUpdate(lightning.Callback):
    """Goes first, because Lightning calls callbacks before the module, and one of them may read or save the update."""

    def on_train_batch_end(self, trainer: lightning.Trainer, algorithm: Any, *batch: Any) -> None:
        if finish := getattr(algorithm, "_finish_update", None):  # The Trainer may go on to fit another module.
            finish()


def prepare_callbacks(trainer: Any) -> None:
    """Call it after the callbacks' `setup`."""
    if not any(isinstance(each, FinishUpdate) for each in trainer.callbacks):
        trainer.callbacks.insert(0, FinishUpdate())
    if trainer.enable_validation:
        return
    # Under `check_val_every_n_epoch` or `val_check_interval` these would wait for a validation loop that never runs.
    for callback in trainer.callbacks:
        if isinstance(callback, ModelCheckpoint):
            callback._save_on_train_epoch_end = True
        elif isinstance(callback, EarlyStopping):
            callback._check_on_train_epoch_end = True


def save_timed_checkpoints(trainer: lightning.Trainer) -> None:
    """Act on `ModelCheckpoint(train_time_interval=...)`, which Lightning ignores under manual optimisation."""
    for callback in trainer.checkpoint_callbacks:
        if not isinstance(callback, ModelCheckpoint) or callback._train_time_interval is None:
            continue
        now = time.monotonic()
        due = now - (callback._last_time_checked or now) >= callback._train_time_interval.total_seconds()
        # The processes' clocks differ, so the first one decides.
        if trainer.strategy.broadcast(due) and not callback._should_skip_saving_checkpoint(trainer):
            callback._last_time_checked, metrics = now, callback._monitor_candidates(trainer)
            callback._save_topk_checkpoint(trainer, metrics)
            callback._save_last_checkpoint(trainer, metrics)
