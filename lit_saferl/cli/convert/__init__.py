"""`lit-saferl convert`: our config for one of OmniSafe 0.5's."""

from lit_saferl.cli.convert.command import run

__all__ = ["run"]
