"""One evaluation's episodes, divided among the processes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lit_saferl import processes
from lit_saferl.evaluation.episodes import checked_episodes
from lit_saferl.evaluation.report import Report


def shared_out(evaluate: Callable[..., Report], episodes: int = 100, **options: Any) -> Report:
    """Every process must call it, and gets the whole report. Each episode keeps the seed that it has in one process."""
    start, stop = (checked_episodes(episodes) * (processes.rank() + end) // processes.count() for end in (0, 1))
    own = evaluate(stop - start, first_episode=start, **options) if stop > start else None
    return joined(*filter(None, processes.gather(own)))


def joined(*reports: Report) -> Report:
    """The episodes of all the `reports` as one, with the notes that hold for them all."""
    first = reports[0]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in reports]) for name in ("rewards", "costs", "lengths")
    }
    for name in "infos", "info_sums":
        fields[name] = {key: np.concatenate([getattr(each, name)[key] for each in reports]) for key in first.infos}
    return replace(first, **fields, notes=tuple(note for note in first.notes if all(note in r.notes for r in reports)))
