"""Times an iteration of ARC and of CEM on one core, at OmniSafe's sizes and beside its planners. Needs Linux.

    python benchmarks/planner_speed.py [--repeats 3]

Both sides plan for one HalfCheetah state through untrained networks. Ours includes the actor's rollouts, and the share
of sgemm counts only the products that it really makes. Exits with 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from measuring import sitting
from speed import PEERS, install_peer

TARGET = 2.0
ENSEMBLE = {"hidden": (200, 200, 200, 200), "members": 5, "elites": 5}
WIDE = {"hidden": (256, 256), "activation": "relu"}
# case: (algorithm, search, its other settings)
CASES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "arc": ("LOOP", {"horizon": 3, "samples": 100}, {"arc": {"actor_share": 0.05}, "actor": WIDE, "critic": WIDE}),
    "cem": ("PETS", {"horizon": 16, "samples": 512}, {"cem": {"elites": 64}}),
}


def time_ours(name: str, bfloat16: bool, seconds: float, **changes: int) -> dict[str, float]:
    # Imported only once the process is pinned.
    import torch
    from measuring.arithmetic import Sgemm, flop_counter

    import lit_saferl

    algorithm, search, settings = CASES[name]
    search = {**search, "particles": 20, "iterations": 5, "epsilon": 0, **changes}
    ensemble = {**ENSEMBLE, "bfloat16": bfloat16}
    planner = getattr(lit_saferl, algorithm)(
        sitting.CHEETAH, search=search, ensemble=ensemble, **settings
    ).actor.planner
    state, sgemm = torch.randn(1, 17), Sgemm()
    with flop_counter() as counter:
        planner.plan(state)
    spent, plans = 0.0, 0
    while spent < seconds:
        start = time.perf_counter()
        planner.plan(state)
        spent, plans = spent + time.perf_counter() - start, plans + 1
        sgemm.run()
    share = counter.get_total_flops() * plans / spent / (sgemm.flops / sgemm.seconds)
    return {"ms": 1000 * spent / plans / search["iterations"], "share_of_sgemm": share}


def time_peer(python: str, name: str) -> float:
    command = [python, PEERS / "omnisafe_speed.py", name]
    return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)["ms_per_iteration"]


def main(args: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="report the medians of so many")
    parser.add_argument("--core", type=int, help="by default the last")
    parser.add_argument("--out", type=Path, default=sitting.RESULTS / "planner_speed.json")
    options, _ = sitting.parse(parser, args)
    python, versions = install_peer("OmniSafe")
    sitting.pin(options.core)
    results, ratios = {**sitting.conditions(), "peer_versions": versions}, []
    print("| Case | ms | OmniSafe's ms | Ratio | Share of `sgemm` | Gain from bfloat16 |\n|---|--:|--:|--:|--:|--:|")
    for name in CASES:
        runs = []
        for _ in range(options.repeats):
            halved, ours, peer = time_ours(name, True, 2), time_ours(name, False, 4), time_peer(python, name)
            runs.append({**ours, "peer_ms": peer, "ratio": peer / ours["ms"], "bfloat16": ours["ms"] / halved["ms"]})
        results[name], row = runs, {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        ratios.append(row["ratio"])
        line = "| `{0}` | {ms:.1f} | {peer_ms:.1f} | {ratio:.1f}× | {share_of_sgemm:.0%} | {bfloat16:.1f}× |"
        print(line.format(name, **row))
    sitting.save(options.out, results)
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
