"""Watching `lit-saferl fit` from a callback."""

import contextlib
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import lightning

from lit_saferl.cli import main


class Instrument(lightning.Callback):
    """The command line makes its own callbacks, so an instrument hands its figures back through its class."""

    figures: dict[str, Any]

    @classmethod
    def watch(cls, args: Sequence[str], **settings: float) -> dict[str, Any]:
        """Run `lit-saferl fit` with these arguments in a temporary folder, and return what was measured."""
        ours = [f"--trainer.callbacks+={cls.__module__}.{cls.__name__}"]
        ours += [f"--trainer.callbacks.{name}={value}" for name, value in settings.items()]
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            if status := main(["fit", f"--trainer.default_root_dir={folder}/run", *args, *ours]):
                raise SystemExit(status)
        return cls.figures
