"""Times training on one core beside peers and bare physics. Needs Linux.

    python -m benchmarks.speed                        # every case; the first time, it installs the peers
    python -m benchmarks.speed ppo-default --share 1  # a whole run, not its first tenth
    python -m benchmarks.speed --no-peer -- --model.num_envs 64

Arguments after `--` go to `lit-saferl fit`, and make the rows an ablation. Our figures include its logging, evaluation
and checkpoints. Start-up is left out on both sides. So are our final report and, but for a whole run, our choice of
best.ckpt. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measuring.defaults import without_preset
from benchmarks.records import RESULTS, Row, append, compared_rates

PEERS = Path(__file__).parent / "peers"
CHEETAH, GOAL = "SafetyHalfCheetahVelocity-v1", "SafetyPointGoal1-v0"
TIMED_STEPS = 2_000_000
QUIET_CORE = 0.9
"""A run that had less than this share of its core was disturbed."""

_NETWORK = "{hidden: [64, 64], activation: tanh, init: kaiming_uniform, lr: 0.0003, weight_decay: %s}"
LARGE_BATCH = (
    "--model.num_envs=16",
    "--model.rollout.size=16000",
    "--model.optimization={batch_size: 1000, passes: 5, target_kl: null, max_grad_norm: 40.0}",
    f"--model.actor={_NETWORK % 0.0}",
    f"--model.critic={_NETWORK % 0.001}",
    f"--model.cost_critic={_NETWORK % 0.001}",
)
_WIDE = "{hidden: [256, 256], activation: relu, init: kaiming_uniform, lr: 0.0003}"
# The peers update after every step. The same updates are made here in blocks of 50.
SAC = (
    *("--model.total_steps=20000", "--model.num_envs=1", "--model.rollout.size=50"),
    *(f"--model.actor={_WIDE}", f"--model.critic={_WIDE}"),
    "--model.replay={batch_size: 256, update_ratio: 1, warmup_steps: 0}",
    *("--evaluation.every_steps=2000", "--evaluation.episodes=1", "--evaluation.max_episodes=1"),
)
OMNISAFE_SAC = (*SAC, "--model.sac={temperature: 0.2, policy_delay: 2}", "--model.learning.max_grad_norm=40")
# peer: the packages whose versions are recorded
PACKAGES = {
    "OmniSafe": ("omnisafe", "safety-gymnasium", "torch", "mujoco"),
    "Stable-Baselines3": ("stable-baselines3", "torch", "mujoco"),
}


@dataclass(frozen=True)
class Case:
    title: str
    algorithm: str = "PPOLag"
    env: str = CHEETAH
    flags: tuple[str, ...] = ()
    peer_target: float | None = None
    """The least multiple of the rate of the peer's case with the same name."""
    physics_target: float | None = None
    """The least share of the rate of bare physics."""
    peer: str = "OmniSafe"
    preset: bool = False
    """Whether the task's preset applies. Otherwise it has the defaults, as a user's own task does."""


CASES = {
    "ppo-default": Case("PPOLag, HalfCheetah", peer_target=50, physics_target=0.6),
    "ppo-preset": Case("PPOLag, HalfCheetah, its preset", physics_target=0.6, preset=True),
    "ppo-large-batch": Case("PPOLag, HalfCheetah, the peer's settings", flags=LARGE_BATCH, peer_target=7),
    "ppo-goal-default": Case("PPOLag, PointGoal1", env=GOAL, peer_target=35, physics_target=0.6),
    "ppo-plain": Case("PPO, HalfCheetah", "PPO", peer_target=1, peer="Stable-Baselines3"),
    "ppo-plain-large-batch": Case(
        "PPO, HalfCheetah, equal settings", "PPO", flags=LARGE_BATCH, peer_target=1, peer="Stable-Baselines3"
    ),
    "cpo-default": Case("CPO, HalfCheetah", "CPO", peer_target=12),
    "sac-default": Case("SACLag, the peer's settings", "SACLag", flags=OMNISAFE_SAC, peer_target=1.6),
    "sac-plain": Case(
        "SAC, the peer's settings",
        "SAC",
        flags=(*SAC, "--model.sac.policy_delay=1"),
        peer_target=1,
        peer="Stable-Baselines3",
    ),
}


def time_ours(name: str, share: float, extra: Sequence[str]) -> dict[str, Any]:
    # Imported only once the process is pinned.
    from benchmarks.measuring.stopwatch import Stopwatch

    case = CASES[name]
    fit = [f"--model={case.algorithm}", f"--model.env={case.env}"]
    fit += [] if case.preset else without_preset(case.algorithm, case.env)
    fit += [f"--model.total_steps={TIMED_STEPS}"]
    fit += ["--seed_everything=0", "--trainer.accelerator=cpu", "--report.episodes=1", *case.flags, *extra]
    return Stopwatch.watch(fit, share, physics=bool(case.physics_target))


def install_peer(peer: str) -> tuple[str, dict[str, str]]:
    """The peer's interpreter, and the versions in it."""
    python = subprocess.check_output([PEERS / f"install-{peer.lower()}"], text=True).strip()
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    names = PACKAGES[peer]
    versions = subprocess.check_output([python, "-c", script, *names], text=True).split()
    return python, dict(zip(names, versions, strict=True))


def time_peer(python: str, name: str) -> float:
    script = PEERS / f"{CASES[name].peer.lower().replace('-', '_')}_speed.py"
    done = subprocess.run([python, script, name], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr}\nThe peer failed on {name}. --no-peer times our side alone.")
    return json.loads(done.stdout)["steps_per_s"]


def comparisons(name: str, runs: list[Row]) -> list[Row]:
    """A case's rows, with the medians of its repeats."""
    case, rows = CASES[name], []
    for key, against, target in (
        ("peer_steps_per_s", case.peer, case.peer_target),
        ("physics_steps_per_s", "bare `mj_step`", case.physics_target),
    ):
        if runs[0].get(key):
            figures = compared_rates([(run["steps_per_s"], run[key]) for run in runs], target)
            rows.append({"case": case.title, "against": against, **figures})
    return rows


def pin(core: int) -> None:
    """Keep this process and its children to one thread on one core. Torch and NumPy must not yet be imported."""
    os.sched_setaffinity(0, {core})
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def main(args: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=1, help="go through the cases this often, and report medians")
    parser.add_argument("--share", type=float, default=0.1, help="time a run until it evaluates past this share of it")
    parser.add_argument("--no-peer", action="store_true", help="neither install nor run a peer")
    parser.add_argument("--core", type=int, choices=(cores := sorted(os.sched_getaffinity(0))), default=cores[-1])
    parser.add_argument("--output", type=Path, default=RESULTS / "speed.jsonl")
    split = args.index("--") if "--" in args else len(args)
    options, extra = parser.parse_intermixed_args(args[:split]), args[split + 1 :]
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.repeats < 1 or not 0 < options.share <= 1:
        parser.error("--repeats must be at least 1, and --share above 0 and at most 1")

    names = list(dict.fromkeys(options.cases or CASES))
    with_peer = [name for name in names if CASES[name].peer_target and not options.no_peer]
    peers = {peer: install_peer(peer) for peer in dict.fromkeys(CASES[name].peer for name in with_peer)}
    pin(options.core)
    runs: dict[str, list[dict[str, Any]]] = {}
    for name in names * options.repeats:
        print(f"\nTiming {name}", file=sys.stderr)
        run = time_ours(name, options.share, extra)
        if name in with_peer:
            print(f"\nTiming {CASES[name].peer} on {name}", file=sys.stderr)
            run["peer_steps_per_s"] = time_peer(peers[CASES[name].peer][0], name)
        print(json.dumps(run), file=sys.stderr)
        runs.setdefault(name, []).append(run)

    rows = [row for name in runs for row in comparisons(name, runs[name])]
    for row in rows:
        versions = {"peer_versions": peers[row["against"]][1]} if row["against"] in peers else {}
        append(options.output, row | versions | {"settings": extra})
    if busy := [name for name in runs if any(run["share_of_core"] < QUIET_CORE for run in runs[name])]:
        print(f"Something else used the core during {', '.join(busy)}: time again on a quiet machine.")
    return int(any(row["ratio"] < row["target"] for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
