"""Choosing the command, and turning errors into messages. Nothing here imports torch."""

import importlib
import importlib.metadata
import sys
from collections.abc import Sequence
from pathlib import Path

from lit_saferl.errors import SafeRLError, SettingError, did_you_mean
from lit_saferl.exits import refusing_early_exit

# Each is a module of this package with a function `run(args)`.
COMMANDS = {
    "fit": "Train a policy, or resume a run, and report on it",
    "test": "Evaluate a checkpoint against the cost limit, and optionally film it",
    "check": "Step an environment at random, and say what fits it",
    "collect": "Run checkpoints or a random policy, and save the episodes as a dataset",
    "plot": "Draw runs' return and cost, and summarise them",
    "export": "Save a policy as ONNX or torch.export, to run without this package",
    "convert": "Print the config that matches one of OmniSafe's",
    "list": "Name the algorithms, with what each supports, and the tasks",
}


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit status."""
    command, *rest = (sys.argv[1:] if args is None else args) or ["--help"]
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        print(importlib.metadata.version("lit-saferl"))
        return 0
    # Users' own modules are found in the working folder. It goes last, so that it shadows no installed package.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        if command not in COMMANDS:
            raise SettingError(f"There is no command {command!r}.{did_you_mean(command, COMMANDS)}\n{_usage()}")
        with refusing_early_exit():
            importlib.import_module(f"{__package__}.{command}").run(rest)
    except SafeRLError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _usage() -> str:
    commands = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
    return f"usage: lit-saferl COMMAND [options]\n\n{commands}\nlit-saferl COMMAND --help lists a command's options."
