"""`lit-saferl plot`. Nothing here imports torch."""

from lit_saferl.cli.plot.command import run

__all__ = ["run"]
