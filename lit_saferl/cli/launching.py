"""What the command line makes of several processes, and of the ways in which a Trainer ends."""

import multiprocessing
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightning
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lit_saferl.errors import SafeRLError, SettingError
from lit_saferl.seeding import derive_seed


def is_first() -> bool:
    """Whether this process will be rank 0, or launch it. There is no Trainer to ask yet."""
    return getattr(rank_zero_only, "rank", 0) == 0 and int(os.environ.get("NODE_RANK", 0)) == 0


def fresh_seed() -> int:
    """A seed that differs between runs, where Lightning's is always 0, and on which a run's ranks agree."""
    if "LOCAL_RANK" in os.environ and "PL_GLOBAL_SEED" in os.environ:  # The first rank has launched this one.
        return int(os.environ["PL_GLOBAL_SEED"])
    if all(int(os.environ.get(name, 1)) == 1 for name in ("WORLD_SIZE", "SLURM_NTASKS")):
        return secrets.randbelow(2**31)
    return derive_seed(0, *(os.environ.get(name, "") for name in ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"))) % 2**31


@contextmanager
def supervising(trainer: lightning.Trainer) -> Iterator[None]:
    """Pass signals on to the processes that `ddp_spawn` starts, and give each ending its exit status."""
    launcher: Any = trainer.strategy.launcher
    received = []

    def pass_on(number: int, frame: object) -> None:
        if not launcher.procs:  # They are still starting, and have nothing to save.
            for child in multiprocessing.active_children():
                child.kill()
            raise SystemExit(128 + number)
        received.append(number)
        launcher.kill(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if hasattr(launcher, "_start_method") else ()
    former = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    except MisconfigurationException as error:
        raise SettingError(str(error)) from error
    except ProcessRaisedException as error:
        raise SafeRLError(str(error).strip()) from None
    except ProcessExitedException as error:
        if received or error.exit_code > 128:
            raise SystemExit(128 + received[0] if received else error.exit_code) from None
        raise SafeRLError(f"A rank died: {error}. SIGKILL often means too little memory.") from None
    except SystemExit as stop:
        # Outside an epoch Lightning's own handlers apply, which report success after SIGTERM.
        if isinstance(stop, SIGTERMException):
            raise SystemExit(143) from None
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise SystemExit(130) from None
        raise
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
