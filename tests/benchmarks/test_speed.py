import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from torch.utils.flop_counter import FlopCounterMode

from lit_saferl.nets.exploration import Exploration
from lit_saferl.tasks.registry import make_task

TINY = [
    *("--model.total_steps=640", "--model.num_envs=2", "--model.max_episode_steps=20", "--model.rollout.size=32"),
    *("--evaluation.episodes=2", "--evaluation.max_episodes=2", "--evaluation.every_steps=64", "--report.episodes=1"),
]
ON_POLICY = [*TINY, "--model.optimization.batch_size=16", "--model.optimization.passes=1"]


@pytest.fixture
def benchmark(monkeypatch):
    """Imports a module as the scripts do. The test process stays unpinned."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # Lightning sets it; this has it put back.
    monkeypatch.setattr("measuring.sitting.pin", lambda core: None)
    return importlib.import_module


def test_each_on_policy_case_runs_to_its_second_evaluation_and_the_plain_loop_learns_the_same(
    benchmark, tmp_path, capsys
):
    speed, out = benchmark("speed"), tmp_path / "speed.json"
    cases = [name for name in speed.CASES if not name.startswith("sac")]
    speed.main([*cases, "--no-peer", f"--out={out}", "--", *ON_POLICY])
    runs = {name: run for name, (run,) in json.loads(out.read_text())["runs"].items()}
    assert list(runs) == cases
    loops = runs.pop("lightning")
    assert (loops["steps"], loops["equal_weights"]) == (640 - 32, True)
    assert [(run["steps"], run["evaluated_at"]) for run in runs.values()] == [(64, [32, 64])] * 5
    assert capsys.readouterr().out.count("| bare `mj_step` |") == 3


def test_a_repeated_action_counts_as_its_raw_steps(benchmark, tmp_path):
    out = tmp_path / "speed.json"
    benchmark("speed").main(
        ["ppo-goal-default", "--no-peer", f"--out={out}", "--", *ON_POLICY, "--model.action_repeat=4"]
    )
    [run] = json.loads(out.read_text())["runs"]["ppo-goal-default"]
    assert run["evaluated_at"] == pytest.approx([128, 256], abs=4)


def test_the_products_of_a_sac_update_are_counted(benchmark, tmp_path):
    out = tmp_path / "speed.json"
    benchmark("speed").main(["sac-default", "sac-plain", "--no-peer", f"--out={out}", "--", *TINY])
    runs = json.loads(out.read_text())["runs"]
    assert runs["sac-plain"][0]["steps"] == 64
    [run] = runs["sac-default"]
    # Three critics make five passes through their square layer for each update, and the actor three.
    assert 1 < run["sgemm_flops_per_s"] / run["sgemm_steps_per_s"] / (18 * 2 * 256**3) < 1.1


@pytest.mark.parametrize("name", ["SafetyHalfCheetahVelocity-v1", "SafetyPointGoal1-v0"])
def test_bare_physics_follows_the_task(benchmark, name):
    task, copies = make_task(name, 2), np.arange(2)
    task.reset(copies, [0, 1])
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 2, *task.action_space.shape))
    replay = benchmark("measuring.physics").Replay(task)
    for action in actions:
        task.step(copies, action)
    replay.run(actions)
    reached = task.world.robot_qpos[1] if "Goal" in name else task.physics.fields["qpos"][1]
    assert replay.steps == 20
    assert replay.data.qpos[: len(reached)] == pytest.approx(reached, abs=1e-4)


def test_targets_are_judged_on_the_median_of_paired_ratios(benchmark):
    speed = benchmark("speed")
    rates = [(900, 10, 3000), (490, 10, 1000), (800, 20, 2000)]
    runs = [dict(zip(("steps_per_s", "peer_steps_per_s", "physics_steps_per_s"), each, strict=True)) for each in rates]
    assert speed.table(speed.comparisons("ppo-default", runs)).splitlines()[2:] == [
        "| PPOLag, HalfCheetah | 800 | OmniSafe `ppo-default` | 10 | 49.0× | ≥ 50× | NO |",
        "| PPOLag, HalfCheetah | 800 | bare `mj_step` | 2,000 | 40% | ≥ 45% | NO |",
    ]


@pytest.mark.parametrize(("plain", "equal", "holds"), [(109, True, True), (111, True, False), (100, False, False)])
def test_lightning_must_be_cheap_and_change_nothing(benchmark, plain, equal, holds):
    run = {"steps_per_s": 100, "plain_steps_per_s": plain, "equal_weights": equal}
    assert benchmark("speed").comparisons("lightning", [run])[0]["holds"] is holds


def test_memory_is_read_at_each_tenth(benchmark, tmp_path):
    out = tmp_path / "memory.json"
    benchmark("memory").main(["--env=Cruise-v0", "--shrink=4", f"--out={out}", "--", *ON_POLICY])
    tenths = json.loads(out.read_text())["tenths"]
    assert [(tenth["steps"], tenth["epochs"]) for tenth in tenths] == [(64 * n, 2 * n) for n in range(1, 11)]


def test_a_planners_fused_products_are_counted(benchmark, monkeypatch):
    counted = []
    total = FlopCounterMode.get_total_flops
    monkeypatch.setattr(FlopCounterMode, "get_total_flops", lambda self: counted.append(total(self)) or counted[-1])
    benchmark("planner_speed").time_ours("cem", False, 1e-9, horizon=2, samples=128, iterations=1)
    # Each of 5 members looks once at the first step, and 20 particles take the second.
    model = 2 * (5 + 20) * 128 * (23 * 200 + 3 * 200 * 200 + 200 * 37)
    correlating = 2 * (128 - 2) * 2 * 2 * 6  # Two steps of six actions, for each plan that is drawn.
    assert counted[-1] == model + correlating


def test_the_defaults_can_be_put_back_over_a_preset(benchmark):
    without_preset = benchmark("measuring.defaults").without_preset
    flags = dict(flag.split("=") for flag in without_preset("PPOLag", "SafetyHalfCheetahVelocity-v1"))
    assert json.loads(flags["--model.exploration"])["initial_std"] == Exploration().initial_std
    assert without_preset("PPOLag", "Cruise-v0") == []
