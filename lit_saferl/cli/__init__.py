"""The `lit-saferl` command. It parses and prints; `lit_saferl.runs` does the work."""

from lit_saferl.cli.commands import main

__all__ = ["main"]
