"""Checks that a refactoring leaves every algorithm's seeded training bit for bit the same.

    python -m tests.compatibility.fingerprints before.json          # Before the change: records.
    python -m tests.compatibility.fingerprints before.json [NAME ...]   # After it: compares.

Rounding differs between processors, so a record is only good on the machine that made it.
"""

import argparse
import hashlib
import json
import logging
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch

import lit_saferl
from lit_saferl.config.catalog import ALGORITHMS
from tests.algorithms.envs import Noise
from tests.algorithms.runs import fit, make_any, weights


def fingerprint(name, dataset):
    """Digests of the weights after five epochs, and of every metric but the timings."""
    algorithm = make_any(name, Noise, dataset, total_steps=160)
    rows = [sorted(item for item in row.items() if "Time/" not in item[0]) for row in fit(algorithm).rows]
    contents = {"weights": weights(algorithm).sort().values.numpy().tobytes(), "metrics": json.dumps(rows).encode()}
    return {part: hashlib.sha256(content).hexdigest()[:16] for part, content in contents.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("record", type=Path)
    parser.add_argument("names", nargs="*", default=list(ALGORITHMS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    dataset = lit_saferl.collect("random", Noise, 40, max_episode_steps=6)
    with mock.patch("lit_saferl.updates.offline.fqe.UPDATES", 50):
        found = {name: fingerprint(name, dataset) for name in args.names}
    if not args.record.exists():
        args.record.write_text(json.dumps(found, indent=1))
        return print(f"Recorded {len(found)} algorithms.")
    before = json.loads(args.record.read_text())
    changed = [f"{name} {part}" for name in found for part in found[name] if found[name][part] != before[name][part]]
    return f"Changed: {', '.join(changed)}" if changed else print(f"All {len(found)} are unchanged.")


if __name__ == "__main__":
    sys.exit(main())
