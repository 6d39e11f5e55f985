"""metrics.csv, which continues across a resume."""

import csv
import io
import math
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lit_saferl.files import AnyPath, replacing, reporting_failed_write
from lit_saferl.runs.metrics_reader import AXIS, read_metrics

UPLOAD_SECONDS = 30.0


class MetricsFile(Logger):
    """Appends each row at once. Lightning's CSVLogger would delete the file of a resumed run.

    Rows past `resumed_steps` are dropped, since the run is about to repeat those steps. Object stores cannot
    append, so a remote file is uploaded whole: every `UPLOAD_SECONDS`, with each checkpoint, and at the end.
    """

    def __init__(self, folder: AnyPath, resumed_steps: int = 0) -> None:
        super().__init__()
        self.path, self._resumed_steps = folder / "metrics.csv", resumed_steps
        self._columns: list[str] = []
        self._other: dict[str, float] = {}
        self._unsaved: list[dict[str, str]] = []
        self._saved_time = time.monotonic()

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
        self._unsaved.append({name: _cell(value) for name, value in row.items()})
        if isinstance(self.path, Path) or time.monotonic() - self._saved_time >= UPLOAD_SECONDS:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        lines = io.StringIO(newline="")
        csv.DictWriter(lines, self._columns).writerows(self._unsaved)
        # The rows are given up even if the write fails, since a part of them may be in the file.
        added, self._unsaved, self._saved_time = lines.getvalue().encode(), [], time.monotonic()
        with reporting_failed_write(self.path):
            if isinstance(self.path, Path):
                with self.path.open("ab") as file:
                    file.write(added)
            else:
                with replacing(self.path) as staged:
                    staged.write_bytes(self.path.read_bytes() + added)

    def finalize(self, status: str) -> None:
        # After a failure, an error here would hide its cause.
        with suppress(OSError) if status == "failed" else nullcontext():
            self.save()

    def _rewrite(self, columns: list[str], last_step: float) -> None:
        path: Any = self.path  # The reader needs only `open`, which a remote path has too.
        rows = pd.DataFrame({AXIS: []})
        if path.exists() and path.stat().st_size:
            rows = read_metrics(path, lambda name: "/" in name, others_as_text=True)
        self._columns = list(dict.fromkeys([AXIS, *rows.columns, *columns]))
        rows = rows[rows[AXIS] <= last_step].astype({AXIS: int}).reindex(columns=self._columns)
        with reporting_failed_write(path), replacing(path) as staged:
            rows.to_csv(staged, index=False, lineterminator="\r\n", float_format=_cell)


def _cell(value: Any) -> str:
    """A number's text must not depend on whether the file was rewritten."""
    return repr(float(value)).removesuffix(".0")
