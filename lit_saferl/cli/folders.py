"""Which folder a command writes to."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lit_saferl.errors import SettingError
from lit_saferl.files import fresh_folder

RUNS = Path("runs")


def run_of(checkpoint: str | None) -> Path | None:
    """The folder of the run that a checkpoint lies in; None for a file that stands alone."""
    if checkpoint is None or Path(checkpoint).resolve().parent.name != "checkpoints":
        return None
    folder = Path(checkpoint).resolve().parent.parent
    return folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder


@contextmanager
def folder_for_fit(named: str | Path | None, checkpoint: str | None, label: str) -> Iterator[Path]:
    """The one named, else the checkpoint's, else a fresh one, which is removed if training never begins."""
    own = run_of(checkpoint)
    if named is not None:
        yield _claimed(Path(named).expanduser(), own)
    elif own is not None:
        yield own
    else:
        folder = _fresh(label)
        try:
            yield folder
        finally:
            if all(path.name.startswith("events.out.") for path in folder.iterdir()):
                shutil.rmtree(folder)


def _claimed(folder: Path, own: Path | None) -> Path:
    if _holds_run(folder) and (own is None or own.resolve() != folder.resolve()):
        last = folder / "checkpoints" / "last.ckpt"
        raise SettingError(
            f"{folder} already holds a run. Name another folder with --trainer.default_root_dir"
            + (f", or continue that run with --ckpt_path {last}." if last.exists() else ".")
        )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def folder_for_test(named: str | Path | None, checkpoint: str) -> Path:
    """One with no report.json yet: the one named, or else a new one inside the run's."""
    folder, stem = run_of(checkpoint) if named is None else Path(named).expanduser(), Path(checkpoint).stem
    if folder is None:
        return _fresh(f"test-{stem}")
    with writing(folder):
        if named is None or _holds_run(folder):
            return fresh_folder(folder / "tests" / stem)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def writing(path: Path, flag: str = "--trainer.default_root_dir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingError(f"Cannot write to {path}: {error.strerror}. Name another place with {flag}.") from error


def _holds_run(folder: Path) -> bool:
    with writing(folder):
        return any(any(folder.glob(pattern)) for pattern in ("metrics.csv", "report.json", "checkpoints/*.ckpt"))


def _fresh(label: str) -> Path:
    name = re.sub(r"[^\w.-]+", "_", label)[:100]
    with writing(RUNS):
        return fresh_folder(RUNS / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
