"""How much memory there is to fill."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from lit_saferl.errors import SettingError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _group_limits())])


def _group_limits() -> Iterator[int]:
    """A container's or a cluster job's allowances, which the machine's own figure ignores.

    SLURM sets its limit on a control group above this process's own, in version 2 or version 1 of the hierarchy.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (_GROUPS / "memory", "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        for group in (path := Path(own.lstrip("/"))), *path.parents:
            with suppress(OSError, ValueError):  # No such file, or the word "max".
                yield int((root / group / name).read_text())


def check_room(what: str, size: int, device: torch.device, settings: str) -> None:
    """Refuse, before allocating it, something of `size` bytes that the named `settings` make too large."""
    if size > (free := free_bytes(device)):
        raise SettingError(
            f"{what} needs at least {gibibytes(size)}, but {device} has {gibibytes(free)} free. Lower {settings}."
        )


def check_rollout_room(decisions: int, observation: torch.Tensor, device: torch.device) -> None:
    # A lower bound, so that no run that fits is refused: two observations and eight float32 numbers a decision.
    size = decisions * (2 * observation.nbytes + 8 * 4)
    check_room(f"A rollout of {decisions:,} decisions", size, device, "rollout.size")


def gibibytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
