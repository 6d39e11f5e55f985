"""Whatever the user gave as `dataset`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gymnasium import Space

from lit_saferl.config.settings import checked_numbers
from lit_saferl.datasets.arrays import read_mapping
from lit_saferl.datasets.csv_log import read_csv
from lit_saferl.datasets.dataset import TENSORS, Dataset
from lit_saferl.datasets.hdf5 import read_hdf5
from lit_saferl.datasets.log import Log
from lit_saferl.datasets.minari_folder import folder_of_id, read_minari
from lit_saferl.datasets.npz import read_npz
from lit_saferl.datasets.options import Reading
from lit_saferl.datasets.validation import check_limit, validated
from lit_saferl.errors import DatasetError, SettingError

_READERS = {
    ".npz": read_npz,
    ".hdf5": read_hdf5,
    ".h5": read_hdf5,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_csv,
}


def read_dataset(
    source: str | os.PathLike[str] | Mapping[str, Any] | Dataset,
    reading: Reading = Reading(),  # noqa: B008
    *,
    observation_space: Space[Any] | None = None,
    action_space: Space[Any] | None = None,
    cost_limit: float | Sequence[float] | None = None,
) -> Dataset:
    """Read logged episodes and check them. Nothing is unpickled or downloaded.

    Args:
        source: An `.npz`, HDF5 or CSV file, a Minari dataset's id or folder, a mapping of arrays, or a `Dataset`.
        reading: What the data does not say itself.
        observation_space: The environment's, which the data must fit, as it must `action_space`.
        cost_limit: Warn if no episode is within it.
    """
    if isinstance(reading, Mapping):
        reading = Reading().updated(reading)
    limits = None if cost_limit is None else checked_numbers("cost_limit", cost_limit, least=0)
    if isinstance(source, Dataset):
        log = _as_log(source, action_space)
        reading = reading.updated({"action_scale": "env", "order": "oldest_first"})
    elif isinstance(source, Mapping):
        log = read_mapping(source, reading, observation_space, action_space)
    elif isinstance(source, str | os.PathLike):
        log = _read_named(os.fspath(source), reading)
    else:
        raise SettingError(
            f"dataset must be a path, a Minari id, a dict of arrays or a Dataset, not a {type(source).__name__}."
        )
    dataset = validated(log, reading, observation_space, action_space)
    if limits is not None:
        check_limit(log.name, dataset, limits)
    return dataset


def _as_log(dataset: Dataset, action_space: Space[Any] | None) -> Log:
    """It shares the dataset's memory."""
    tensors = {name: getattr(dataset, name) for name in TENSORS}
    if dataset.action_masks is not None:
        tensors["action_masks"] = dataset.action_masks
    for name, tensor in tensors.items():
        if len(tensor) != len(dataset) or not len(tensor):
            raise DatasetError(f"The dataset's {name} has {len(tensor):,} rows. Give every field one for each step.")
    arrays = {
        name: (tensor.bool().ravel() if name in ("terminated", "truncated") else tensor.float()).numpy(force=True)
        for name, tensor in tensors.items()
    }
    # Its action bounds may be only its own range, which says nothing against an environment's.
    own = dataset.action_space if action_space is None else None
    return Log("The dataset", arrays, dataset.observation_space, own, dataset.action_repeat)


def _read_named(name: str, reading: Reading) -> Log:
    path = Path(name).expanduser()
    reader = _READERS.get(path.suffix.lower())
    if not path.is_file():
        if name and (folder := path if path.is_dir() else folder_of_id(name)):
            return read_minari(folder, reading)
        raise DatasetError(f"There is no file {path}. Check the path, or make one with lit-saferl collect.")
    if reader is None:
        raise DatasetError(f"Cannot tell the format of {path}. Save it as one of {', '.join(_READERS)}.")
    return reader(path, reading)
