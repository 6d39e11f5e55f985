"""metrics.csv, which continues across a resume."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_saferl.cli.metrics_table import AXIS, read_cells
from lit_saferl.files import replacing


class MetricsFile(Logger):
    """Appends each row at once. Lightning's CSVLogger would delete the file of a resumed run.

    Rows past `resumed_steps` are dropped, since the run is about to repeat those steps.
    """

    def __init__(self, folder: Path, resumed_steps: int = 0) -> None:
        super().__init__()
        self.path, self._resumed_steps = folder / "metrics.csv", resumed_steps
        self._columns: list[str] = []
        self._other: dict[str, float] = {}

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        pass

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if AXIS not in metrics:  # From `self.log` or a Lightning callback: it joins the next epoch's row.
            self._other.update(metrics)
            return
        row, self._other = {**self._other, **metrics}, {}
        if not row.keys() <= set(self._columns):
            self._rewrite(list(row), math.inf if self._columns else self._resumed_steps)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, columns: list[str], last_step: float) -> None:
        header, rows = read_cells(self.path, last_step) if self.path.exists() and self.path.stat().st_size else ([], [])
        self._columns = list(dict.fromkeys([AXIS, *header, *columns]))
        with replacing(self.path) as staged, staged.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self._columns)
            writer.writeheader()
            writer.writerows(rows)
