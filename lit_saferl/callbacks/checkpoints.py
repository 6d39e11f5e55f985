"""last.ckpt, best.ckpt and numbered checkpoints."""

import os
import shutil
import time
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import Checkpoint

from lit_saferl.callbacks.evaluation import Evaluation
from lit_saferl.callbacks.schedule import checked_interval, crossed
from lit_saferl.checkpoint import KEY, read_checkpoint
from lit_saferl.errors import SettingError
from lit_saferl.files import replacing
from lit_saferl.settings import checked_number

TIMES = 20
SLOW_SECONDS = 1.0
MOST_SHARE = 0.05
"""Where a save is slow, those that no step count asks for wait until saving is within this share of the time."""


class Checkpoints(Checkpoint):
    """Saves at the ends of epochs, atomically. `best.ckpt` needs the `Evaluation` callback, and holds no replay.

    Args:
        folder: By default `checkpoints` in the Trainer's `log_dir`.
        every_steps: Environment steps between saves of last.ckpt; by default a twentieth of the budget.
        every_seconds: The longest time between saves of last.ckpt, or twenty times a save's own if that is slow.
        keep_every_steps: Also keep a numbered checkpoint, step-N.ckpt, this often.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        every_steps: int | float | None = None,
        every_seconds: float = 300.0,
        keep_every_steps: int | float | None = None,
    ) -> None:
        self.folder = Path(folder or "")
        self._named = folder is not None
        self.every_steps = checked_interval("Checkpoints.every_steps", every_steps)
        self.every_seconds = checked_number("Checkpoints.every_seconds", every_seconds, least=0)
        self.keep_every_steps = checked_interval("Checkpoints.keep_every_steps", keep_every_steps)
        self._seen = self._saved_steps = 0
        self._saved_time = self._save_seconds = 0.0

    @property
    def last_path(self) -> Path:
        return self.folder / "last.ckpt"

    @property
    def best_path(self) -> Path:
        return self.folder / "best.ckpt"

    def on_fit_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if not self._named:
            resumed = Path(trainer.ckpt_path or "").absolute().parent
            ours = trainer.ckpt_path and resumed.name == "checkpoints"
            self.folder = resumed if ours else Path(trainer.log_dir or trainer.default_root_dir) / "checkpoints"
        if algorithm.steps == 0 and trainer.strategy.broadcast(self.last_path.exists() or self.best_path.exists()):
            raise SettingError(
                f"{self.folder} holds the checkpoints of an earlier run. "
                f"Choose another folder, or resume with ckpt_path {self.last_path}."
            )

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self._seen = self._saved_steps = algorithm.steps
        self._saved_time = time.monotonic()
        if trainer.is_global_zero and self.last_path.exists() and not self._is_last(trainer.ckpt_path):
            steps = read_checkpoint(self.last_path)[KEY]["steps"]
            if steps > algorithm.steps:  # Going back to an earlier checkpoint must not cost the later one.
                _copy(self.last_path, self._numbered(steps))
        if evaluation := _evaluation(trainer):
            # What a candidate has to beat is the file that it would replace, whatever was resumed from.
            state = None
            if trainer.is_global_zero and self.best_path.exists():
                state = read_checkpoint(self.best_path).get("callbacks", {}).get(evaluation.state_key)
            evaluation.load_best(trainer.strategy.broadcast(state))

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        before, steps = self._seen, algorithm.steps
        self._seen = steps
        if steps == before:
            return
        evaluation = _evaluation(trainer)
        if improved := evaluation is not None and evaluation.best_steps == steps:
            algorithm.saving_compactly = True
            try:
                _write(trainer, self.best_path)
            finally:
                algorithm.saving_compactly = False
        waited = time.monotonic() - self._saved_time
        affordable = self._save_seconds <= max(SLOW_SECONDS, MOST_SHARE * waited)
        wanted = trainer.strategy.broadcast(affordable and (improved or waited >= self.every_seconds))
        keep = self.keep_every_steps and crossed(before, steps, self.keep_every_steps)
        if wanted or keep or crossed(before, steps, self.every_steps or algorithm.total_steps / TIMES):
            self._save_last(trainer, steps, self._numbered(steps) if keep else None)

    def on_train_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if algorithm.steps > self._saved_steps:
            self._save_last(trainer, algorithm.steps, None)

    def _save_last(self, trainer: lightning.Trainer, steps: int, copy: Path | None) -> None:
        start = time.monotonic()
        _write(trainer, self.last_path, copy)
        self._saved_steps, self._saved_time = steps, time.monotonic()
        self._save_seconds = self._saved_time - start

    def _numbered(self, steps: int) -> Path:
        return self.folder / f"step-{steps}.ckpt"

    def _is_last(self, path: Any) -> bool:
        return path is not None and Path(path).resolve() == self.last_path.resolve()


def _evaluation(trainer: Any) -> Evaluation | None:
    return next((each for each in trainer.callbacks if isinstance(each, Evaluation)), None)


def _write(trainer: lightning.Trainer, path: Path, copy: Path | None = None) -> None:
    if trainer.is_global_zero:
        with replacing(path) as staged:
            trainer.save_checkpoint(staged, weights_only=False)
            if copy is not None:
                _copy(staged, copy)
    else:  # Every process gives its state, and only the first writes.
        trainer.save_checkpoint(path, weights_only=False)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as staged:
        shutil.copyfile(source, staged)
