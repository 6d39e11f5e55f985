"""Writes ALGORITHM.json into a folder: the config.json of a default run of each ALGORITHM=TASK given.

It runs in OmniSafe's environment, and prints the folder of OmniSafe's YAML files last.
"""

import sys
from pathlib import Path

from omnisafe_speed import allow_array_defaults


def main() -> None:
    allow_array_defaults()
    import omnisafe

    class Configured(omnisafe.Agent):
        """Resolves a run's settings, and starts no run."""

        def _init_checks(self):
            pass

        def _init_algo(self):
            pass

    folder, *pairs = sys.argv[1:]
    for algorithm, task in (pair.split("=") for pair in pairs):
        agent = Configured(algorithm, task, custom_cfgs={"seed": 0})
        Path(folder, f"{algorithm}.json").write_text(agent.cfgs.tojson())
    print(Path(omnisafe.__file__).parent / "configs")


if __name__ == "__main__":
    main()
