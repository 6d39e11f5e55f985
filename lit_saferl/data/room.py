"""How much memory there is to fill."""

from pathlib import Path

import psutil
import torch

# A container's or a cluster job's allowance, which the machine's own figure ignores.
_GROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free: int = psutil.virtual_memory().available
    limit = _GROUP_LIMIT.read_text().strip() if _GROUP_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)


def gibibytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
