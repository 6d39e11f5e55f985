"""The command's arguments and its output."""

import argparse
import sys
from collections.abc import Sequence

from lit_saferl.cli.convert.source import read_source
from lit_saferl.cli.dispatch import COMMANDS
from lit_saferl.cli.reading import to_yaml
from lit_saferl.errors import SettingError


def run(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lit-saferl convert", description=COMMANDS["convert"], exit_on_error=False)
    parser.add_argument("file", metavar="FILE", help="A YAML file named after its algorithm, or a run's config.json.")
    parser.add_argument("--env", metavar="ID", help="The environment, as for fit. A config.json brings its own task.")
    try:
        options = parser.parse_args(args)
    except argparse.ArgumentError as error:
        raise SettingError(f"{error}. The form is: lit-saferl convert FILE --env ID.") from None
    source = read_source(options.file, options.env)

    from lit_saferl.cli.convert.conversion import convert  # It imports torch, for which a wrong file need not wait.

    config, unused, changed = convert(source)
    print(to_yaml(config), end="")
    for heading, remarks in ("No effect here", unused), ("Carried over, with a difference", changed):
        if remarks:
            print(f"{heading}:", file=sys.stderr)
        for key, remark in remarks.items():
            print(f"  {key if key.isprintable() else repr(key)}: {remark}", file=sys.stderr)
    if source.family == "offline" and "dataset" not in config["model"]["init_args"]:
        print("To train, give fit a dataset: --model.dataset FILE.", file=sys.stderr)
