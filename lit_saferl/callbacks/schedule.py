"""When a callback acts. Epochs are too short and too uneven to count in."""

from lit_saferl.config.settings import checked_number


def checked_interval(name: str, steps: float | None) -> int | None:
    return None if steps is None else checked_number(name, steps, whole=True, least=1)


def crossed(before: int, now: int, interval: float) -> bool:
    """Whether a multiple of `interval` lies in (before, now]. A resumed run therefore keeps its schedule."""
    return now // interval > before // interval
