"""The `lit-saferl` command."""

from lit_saferl.cli.dispatch import main

__all__ = ["main"]
