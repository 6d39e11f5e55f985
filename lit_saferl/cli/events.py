"""TensorBoard events, which continue across a resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]
from tensorboard.compat.proto.summary_pb2 import Summary  # type: ignore[import-untyped]

from lit_saferl.cli.metrics_file import AXIS


class Events(TensorBoardLogger):
    """Writes a row as one event, where Lightning's logger writes one for each value."""

    def __init__(self, folder: Path, resumed_steps: int = 0) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False)
        self._purge = resumed_steps > 0
        self._steps = resumed_steps

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        # This comes first in a fit, before any callback can have written an event.
        if self._purge:  # TensorBoard then hides the earlier events of the steps that are being repeated.
            self.experiment.file_writer.add_event(
                Event(session_log=SessionLog(status=SessionLog.START)), self._steps + 1
            )
            self._purge = False
        super().log_hyperparams(params, *args, **kwargs)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning's own calls count batches, which would fold the axis back on itself.
        self._steps = int(metrics.get(AXIS, self._steps))
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()])
        self.experiment.file_writer.add_summary(summary, self._steps)

    def save(self) -> None:
        """config.yaml stands in for the hparams.yaml that this would write."""
