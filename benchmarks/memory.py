"""Reports resident memory at each tenth of a PPOLag fit of 2e7 steps. Needs Linux.

    python benchmarks/memory.py                  # over half an hour
    python benchmarks/memory.py --shrink 16      # as many epochs, updates, episodes and checkpoints, each shorter
    python benchmarks/memory.py --env Cruise-v0  # as many steps, with no MuJoCo

Arguments after `--` go to `lit-saferl fit`. Exits with 1 if memory is not flat.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from measuring import sitting
from measuring.defaults import without_preset
from measuring.resident import Gauge

from lit_saferl.envs.source import EnvSource

MOST_GROWTH = 0.02
"""Memory is flat if no later reading is more than this share above the first."""


def shrunk(env: str, steps: int, factor: int) -> list[str]:
    """The flags for a run in which everything happens as often, but each step count is divided by `factor`."""
    sizes = {"total_steps": steps}
    if factor > 1:
        sizes |= {"rollout.size": 4096, "optimization.batch_size": 1024}
        with EnvSource(env).open(1) as adapter:
            if adapter.max_episode_steps:
                sizes["max_episode_steps"] = adapter.max_episode_steps
    return [f"--model.{name}={max(size // factor, 1)}" for name, size in sizes.items()]


def main(args: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default=sitting.CHEETAH)
    parser.add_argument("--steps", type=float, default=10 * sitting.TIMED_STEPS)
    parser.add_argument("--shrink", type=int, default=1, help="divide the run, rollouts, batches and episodes by this")
    parser.add_argument("--out", type=Path, default=sitting.RESULTS / "memory.json")
    options, extra = sitting.parse(parser, args)
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")

    fit = ["--model=PPOLag", f"--model.env={options.env}", "--seed_everything=0", "--trainer.accelerator=cpu"]
    fit += [*without_preset("PPOLag", options.env), *shrunk(options.env, int(options.steps), options.shrink), *extra]
    results = {**sitting.conditions(), "arguments": fit, **Gauge.watch(fit)}
    readings = [tenth["resident_mib"] for tenth in results["tenths"]]
    if len(readings) < 10:
        raise SystemExit("The run had too few epochs for a reading at each tenth. Raise --steps.")
    growth = max(readings) / readings[0] - 1
    flat = growth <= MOST_GROWTH
    sitting.save(options.out, {**results, "growth": growth, "flat": flat})

    print("| Steps | Epochs | Resident MiB |\n|--:|--:|--:|")
    for tenth in results["tenths"]:
        print("| {steps:,} | {epochs:,} | {resident_mib:,.1f} |".format(**tenth))
    print(f"\nThe highest is {growth:.1%} above the first: {'flat' if flat else 'NOT flat'} within {MOST_GROWTH:.0%}.")
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
