"""The checkpoint format. A checkpoint is Lightning's, with one more entry that holds all of ours."""

import os
from pathlib import Path
from typing import Any

import torch

from lit_saferl.errors import CheckpointError
from lit_saferl.policy import Policy
from lit_saferl.policy.saving import policy_from_plain

KEY = "lit_saferl"
FORMAT_VERSION = 1


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The whole checkpoint, on the CPU. Nothing in it is unpickled."""
    if not Path(path).is_file():
        raise CheckpointError(f"There is no file {path}. A run keeps last.ckpt and best.ckpt in checkpoints/.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch.load raises half a dozen types for a damaged file.
        raise CheckpointError(
            f"Cannot read {path} as a checkpoint: it is truncated, damaged, or another program's file. "
            "Copy it again, or use another file from the run's checkpoints/ folder."
        ) from error
    our_entry(checkpoint, str(path))
    return checkpoint


def our_entry(checkpoint: Any, name: str = "The checkpoint") -> dict[str, Any]:
    """Our part of a loaded checkpoint, once its format version is known to be one that this release reads."""
    entry = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(entry, dict) or not isinstance(entry.get("format_version"), int):
        raise CheckpointError(f"{name} was not saved by lit_saferl. Use a .ckpt file from a lit_saferl run.")
    if entry["format_version"] > FORMAT_VERSION:
        raise CheckpointError(
            f"{name} has format version {entry['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade lit_saferl."
        )
    return entry


def load(
    path: str | os.PathLike[str],
    *,
    encoder: Any = None,
    dynamics: Any = None,
    model_reward: Any = None,
    model_cost: Any = None,
    model_termination: Any = None,
) -> Policy:
    """The policy in a checkpoint, on the CPU. It needs no environment.

    The other arguments are needed only for a user's class or function that cannot be imported from here.
    """
    functions = {"model_reward": model_reward, "model_cost": model_cost, "model_termination": model_termination}
    return policy_from_plain(read_checkpoint(path)[KEY]["policy"], encoder=encoder, dynamics=dynamics, **functions)
