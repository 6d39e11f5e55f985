"""`.npz` files: our own format, OmniSafe's, and any other with named arrays."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from lit_saferl.config.settings import checked_number
from lit_saferl.datasets.arrays import Stored, read_arrays
from lit_saferl.datasets.dataset import TENSORS, Dataset
from lit_saferl.datasets.log import Log, check_room, row_blocks
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import CheckpointError, DatasetError, SettingError
from lit_saferl.files import replacing
from lit_saferl.spaces import space_from_plain, space_to_plain
from lit_saferl.spaces.leaves import MAX_FEATURES

KEY = "lit_saferl"
FORMAT_VERSION = 1
MAX_DESCRIPTION_BYTES = 2**26


def checked_target(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() != ".npz":
        raise SettingError(f"A dataset's file name must end in .npz, not {str(path)!r}.")
    return target


def save_dataset(dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """Write an `.npz` file, which replaces any at `path` in one step or not at all."""
    description = {
        "format_version": FORMAT_VERSION,
        "observation_space": space_to_plain(dataset.observation_space),
        "action_space": space_to_plain(dataset.action_space),
        "action_repeat": dataset.action_repeat,
    }
    arrays = {name: getattr(dataset, name).numpy() for name in TENSORS}
    arrays[KEY] = np.array(json.dumps(description).encode())
    with replacing(checked_target(path)) as staged, staged.open("wb") as file:
        np.savez(file, **arrays)


def read_npz(path: Path, reading: Reading) -> Log:
    try:
        with zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            described = _description(str(path), archive) if KEY in keys else {}
            log = read_arrays(str(path), keys, lambda key: _header(archive, key), reading)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        if isinstance(error, SettingError):
            raise
        raise DatasetError(
            f"Cannot read {path} as an .npz file ({error}). It is cut short, damaged or of another format: "
            "copy it again, or write it with numpy.savez."
        ) from error
    vars(log).update(described)
    return log


def _header(archive: zipfile.ZipFile, key: str) -> Stored:
    """`np.load` would read a whole array before its size is known, and then need a second copy to convert it."""
    with archive.open(f"{key}.npy") as file:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read(file)
        offset = file.tell()

    def blocks() -> Iterator[np.ndarray]:
        with archive.open(f"{key}.npy") as file:
            if by_columns or not shape:
                check_room(f"{archive.filename}'s {key}", math.prod(shape) * (dtype.itemsize + 4))
                yield npy.read_array(file, allow_pickle=False)
                return
            file.read(offset)
            for rows in row_blocks(shape):
                block = (rows.stop - rows.start, *shape[1:])
                yield np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)

    return Stored(shape, dtype, blocks)


def _description(name: str, archive: zipfile.ZipFile) -> dict[str, Any]:
    stored = _header(archive, KEY)
    try:
        if stored.shape or stored.dtype.kind != "S" or stored.dtype.itemsize > MAX_DESCRIPTION_BYTES:
            raise ValueError(f"it is not text of at most {MAX_DESCRIPTION_BYTES:,} bytes")
        plain = json.loads(next(iter(stored.blocks())).item(), object_hook=_of_bounded_size)
        if plain["format_version"] > FORMAT_VERSION:
            raise DatasetError(
                f"{name} has format version {plain['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade lit_saferl."
            )
        return {
            "observation_space": space_from_plain(plain["observation_space"]),
            "action_space": space_from_plain(plain["action_space"]),
            "action_repeat": checked_number("action_repeat", plain["action_repeat"], whole=True, least=1),
        }
    except (ValueError, KeyError, TypeError, AssertionError, RecursionError, CheckpointError) as error:
        raise DatasetError(f"{name} has a damaged {KEY} entry ({error!r}). Save or collect it again.") from error


def _of_bounded_size(plain: dict[str, Any]) -> dict[str, Any]:
    if math.prod(map(int, plain.get("shape", ()))) > MAX_FEATURES:
        raise ValueError(f"a space has more than {MAX_FEATURES:,} numbers")
    return plain
