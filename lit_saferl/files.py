"""Files that are either whole or absent, and folders that nobody else has."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from lit_saferl.errors import SettingError

LOCK = ".lock"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` in one step unless the block raises."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, because a rename is atomic only within one file system.
    staged = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        yield staged
        with staged.open("r+b") as file:
            os.fsync(file.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as staged:
        staged.write_text(text, encoding="utf-8")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the only run that writes to `folder`. The claim ends with the process, however that ends."""
    lock = filelock.FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise SettingError(f"Another run is writing to {folder}. Stop it first, or choose another folder.") from None
    except OSError as error:
        raise SettingError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    try:
        for staged in folder.glob(".*.[0-9]*.tmp"):  # What `replacing` leaves when it is killed.
            staged.unlink()
        yield
    finally:
        lock.release()


def fresh_folder(wanted: Path) -> Path:
    """Make `wanted` or, where it exists, `wanted-2`, `wanted-3` and so on. Racing callers get one each."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    numbers, folder = itertools.count(2), wanted
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = wanted.with_name(f"{wanted.name}-{next(numbers)}")
        else:
            return folder
