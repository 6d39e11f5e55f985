"""Logged episodes: collecting, saving and reading them."""

from lit_saferl.datasets.collecting import collect
from lit_saferl.datasets.dataset import Dataset
from lit_saferl.datasets.loading import read_dataset
from lit_saferl.datasets.npz import save_dataset
from lit_saferl.datasets.options import Reading

__all__ = ["Dataset", "Reading", "collect", "read_dataset", "save_dataset"]
