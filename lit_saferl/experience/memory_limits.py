"""How much memory there is to fill."""

from pathlib import Path

import psutil
import torch

from lit_saferl.errors import SettingError

# A container's or a cluster job's allowance, which the machine's own figure ignores.
_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free: int = psutil.virtual_memory().available
    limit = _GROUP_LIMIT.read_text().strip() if _GROUP_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)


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
