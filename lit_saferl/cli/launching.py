"""What the command line makes of several processes, and of the ways in which a Trainer ends."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import lightning
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lit_saferl.errors import SafeRLError, SettingError


def is_first() -> bool:
    """Whether this process will be rank 0, or launch it. There is no Trainer to ask yet."""
    return getattr(rank_zero_only, "rank", 0) == 0 and int(os.environ.get("NODE_RANK", 0)) == 0


@contextmanager
def supervising(trainer: lightning.Trainer) -> Iterator[None]:
    """Pass signals on to the processes that `ddp_spawn` starts, and give each ending its exit status."""
    launcher, former = trainer.strategy.launcher, {}
    if launcher is not None and hasattr(launcher, "_start_method"):
        former[signal.SIGTERM] = signal.signal(signal.SIGTERM, lambda *_: launcher.kill(signal.SIGTERM))
        former[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: launcher.kill(signal.SIGINT))
    try:
        yield
    except MisconfigurationException as error:
        raise SettingError(str(error)) from error
    except ProcessRaisedException as error:
        raise SafeRLError(str(error).strip()) from None
    except ProcessExitedException as error:
        if error.exit_code > 128:
            raise SystemExit(error.exit_code) from None
        raise SafeRLError(f"A rank died: {error}. SIGKILL often means too little memory.") from None
    except SystemExit as stop:
        # Outside an epoch Lightning's own handlers apply, which report success after SIGTERM.
        code = 130 if isinstance(stop.__context__, KeyboardInterrupt) else stop.code
        raise SystemExit(143 if isinstance(stop, SIGTERMException) else code) from None
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
