"""last.ckpt, best.ckpt and numbered checkpoints."""

import time
import warnings
from contextlib import ExitStack
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import Checkpoint

from lit_saferl import distributed
from lit_saferl.callbacks.evaluation import Evaluation
from lit_saferl.callbacks.schedule import checked_interval, crossed
from lit_saferl.callbacks.writing import write
from lit_saferl.checkpoint import KEY, read_checkpoint
from lit_saferl.config.settings import checked_number
from lit_saferl.errors import CheckpointError, SettingError
from lit_saferl.files import AnyPath, Location, as_path, claimed, copy_file, fresh_folder, newest, store

TIMES = 20
SLOW_SECONDS = 1.0
MOST_SHARE = 0.05
"""Where a save is slow, those that no step count asks for wait until saving is within this share of the time."""


class Checkpoints(Checkpoint):
    """Saves at the ends of epochs, atomically. `best.ckpt` needs the `Evaluation` callback, and holds no replay.

    Args:
        folder: A path or an fsspec URL; by default `checkpoints` in the Trainer's `log_dir`.
        every_steps: Environment steps between saves of last.ckpt; by default a twentieth of the run.
        every_seconds: The longest time between saves of last.ckpt, or twenty times a save's own if that is slow.
        keep_every_steps: Also keep a numbered checkpoint, step-N.ckpt, this often.
    """

    def __init__(
        self,
        folder: Location | None = None,
        every_steps: int | float | None = None,
        every_seconds: float = 300.0,
        keep_every_steps: int | float | None = None,
    ) -> None:
        self.folder = as_path(folder or "")
        self._named = folder is not None
        self.every_steps = checked_interval("checkpoints.every_steps", every_steps)
        self.every_seconds = checked_number("checkpoints.every_seconds", every_seconds, least=0)
        self.keep_every_steps = checked_interval("checkpoints.keep_every_steps", keep_every_steps)
        self._seen = self._saved_steps = 0
        self._saved_time = self._save_seconds = 0.0
        self._claim = ExitStack()
        self._best_states: dict[str, Any] = {}
        """The callbacks' states in the best.ckpt that the folder held at the start."""
        self._later_best: dict[str, Any] | None = None
        """The Evaluation's state in a best.ckpt from further on than the run has come."""

    @property
    def last_path(self) -> AnyPath:
        return newest(self.folder / "last.ckpt")

    @property
    def best_path(self) -> AnyPath:
        return newest(self.folder / "best.ckpt")

    def on_fit_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if not self._named:
            resumed = as_path(trainer.ckpt_path or "").absolute().parent
            ours = trainer.ckpt_path and resumed.name == "checkpoints"
            self.folder = resumed if ours else as_path(trainer.log_dir or trainer.default_root_dir) / "checkpoints"
        if trainer.is_global_zero:
            self._claim.enter_context(claimed(self.folder))
        if algorithm.steps == 0 and trainer.strategy.broadcast(self.last_path.exists() or self.best_path.exists()):
            raise SettingError(
                f"{self.folder} holds the checkpoints of an earlier run. "
                f"Choose another folder, or resume with ckpt_path {self.last_path}."
            )
        self._best_states = {}
        if not trainer.is_global_zero:
            return
        last = None if self._is_last(trainer.ckpt_path) else self._read_or_set_aside(self.last_path)
        if last and last[KEY]["steps"] > algorithm.steps:  # Going back to an earlier checkpoint must not lose it.
            copy_file(self.last_path, self._numbered(last[KEY]["steps"]))
        if best := self._read_or_set_aside(self.best_path):
            self._best_states = best.get("callbacks", {})

    def _read_or_set_aside(self, path: AnyPath) -> dict[str, Any] | None:
        """A damaged file must not keep the run from resuming from another one."""
        if not path.exists():
            return None
        try:
            return read_checkpoint(path)
        except CheckpointError:
            kept = fresh_folder(self.folder / "unreadable") / path.name
            path.rename(str(kept))
            warnings.warn(f"{path} cannot be read. It was moved to {kept}, and the run goes on.", stacklevel=1)
            return None

    def teardown(self, trainer: lightning.Trainer, algorithm: Any, stage: str) -> None:
        self._claim.close()

    def on_exception(self, trainer: lightning.Trainer, algorithm: Any, exception: BaseException) -> None:
        self._claim.close()

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        self._seen = self._saved_steps = algorithm.steps
        self._saved_time = time.monotonic()
        if evaluation := _evaluation(trainer):
            # What a candidate has to beat is the file that it would replace, whatever was resumed from.
            state = trainer.strategy.broadcast(self._best_states.get(evaluation.state_key))
            # A later one must not bear on the evaluations before it, or they would differ from the first time.
            self._later_best = state if state and state["best"]["steps"] > algorithm.steps else None
            if self._later_best is None:
                evaluation.load_best(state)

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        before, steps = self._seen, algorithm.steps
        self._seen = steps
        if steps == before:
            return
        if improved := self._improved(_evaluation(trainer), algorithm):
            self._later_best, algorithm.saving_compactly = None, True
            try:
                write(trainer, self.folder / "best.ckpt")
            finally:
                algorithm.saving_compactly = False
        waited = time.monotonic() - self._saved_time
        affordable = self._save_seconds <= max(SLOW_SECONDS, MOST_SHARE * waited)
        # The processes' clocks differ, so the first one decides.
        wanted = affordable and (improved or waited >= self.every_seconds) and trainer.is_global_zero
        wanted = bool(distributed.total(torch.tensor(int(wanted))))
        keep = self.keep_every_steps and crossed(before, steps, self.keep_every_steps)
        if wanted or keep or crossed(before, steps, self.every_steps or algorithm.total_steps / TIMES):
            self._save_last(trainer, steps, self._numbered(steps) if keep else None)

    def on_train_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if algorithm.steps > self._saved_steps:
            self._save_last(trainer, algorithm.steps, None)

    def _improved(self, evaluation: Evaluation | None, algorithm: Any) -> bool:
        if evaluation is None or evaluation.best_steps != algorithm.steps:
            return False
        return self._later_best is None or evaluation.matches(self._later_best, algorithm)

    def _save_last(self, trainer: lightning.Trainer, steps: int, numbered: AnyPath | None) -> None:
        start = time.monotonic()
        for logger in trainer.loggers:  # A run that resumes from here must find the rows up to here.
            logger.save()
        write(trainer, numbered or self.folder / "last.ckpt")
        if numbered and trainer.is_global_zero:  # In this order, a run that resumes between the two writes both.
            store(self.folder / "last.ckpt", lambda path: copy_file(numbered, path))
        self._saved_steps, self._saved_time = steps, time.monotonic()
        self._save_seconds = self._saved_time - start

    def _numbered(self, steps: int) -> AnyPath:
        return self.folder / f"step-{steps}.ckpt"

    def _is_last(self, path: Any) -> bool:
        return path is not None and as_path(path).resolve() == self.last_path.resolve()


def _evaluation(trainer: Any) -> Evaluation | None:
    return next((each for each in trainer.callbacks if isinstance(each, Evaluation)), None)
