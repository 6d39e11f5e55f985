"""Action masks in the forms that environments give them, as one flat row of flags."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lit_saferl.spaces.action_leaves import ActionLeaf
from lit_saferl.spaces.nesting import entry_at


def flat_flags(raw: Any, leaves: Sequence[ActionLeaf]) -> np.ndarray | None:
    """(choices,) bool, or None if `raw` does not fit. It is flat, an array for each head, or shaped as the space."""
    total = sum(sum(leaf.counts) for leaf in leaves)
    for read in _end_to_end, lambda raw: _by_entry(raw, leaves):
        try:
            if (flags := read(raw)).size == total:
                return flags
        except (TypeError, ValueError, IndexError, KeyError):
            continue
    return None


def _end_to_end(raw: Any) -> np.ndarray:
    if isinstance(raw, Tensor):
        raw = raw.cpu().numpy()
    if raw is None:
        raise TypeError
    if isinstance(raw, list | tuple) and any(not np.isscalar(head) for head in raw):
        return np.concatenate([_end_to_end(head) for head in raw])
    return np.asarray(raw, np.float32).ravel() > 0


def _by_entry(raw: Any, leaves: Sequence[ActionLeaf]) -> np.ndarray:
    """An entry that is None or absent allows all its choices."""
    if isinstance(raw, Mapping) and not raw.keys() <= {leaf.path[0] for leaf in leaves}:
        raise KeyError
    parts = []
    for leaf in leaves:
        if leaf.discrete:
            try:
                entry = entry_at(raw, leaf.path)
            except KeyError:
                entry = None
            parts.append(np.ones(sum(leaf.counts), bool) if entry is None else _end_to_end(entry))
            if parts[-1].size != sum(leaf.counts):
                raise ValueError
    return np.concatenate(parts)
