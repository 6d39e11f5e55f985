"""A rehearsal of `make gpu-check`, which needs no GPU, rsl_rl or mjlab."""

import sys

import psutil
import pytest
import torch

import lit_saferl
from benchmarks.gpu_check import __main__ as check
from benchmarks.gpu_check import beside_cpu
from benchmarks.gpu_check.cases import CASES, Case, measure
from benchmarks.gpu_check.commands import ROOT, readme_job
from benchmarks.gpu_check.drones import Drones
from benchmarks.gpu_check.isolation import figures_of
from benchmarks.gpu_check.sizes import REHEARSAL
from benchmarks.gpu_check.targets import TARGETS, succeeded, table
from benchmarks.records import rows_in
from tests.algorithms.runs import make
from tests.devices.pretend import pretending


def test_a_drone_hovers_at_rest_and_climbs_at_full_thrust():
    drones = Drones(2, "cpu", episode_steps=13)
    drones.reset()
    drones.state[:, :3] = torch.tensor([0, 0, 2.0])
    steps = [drones.step(torch.tensor([[0.0] * 4, [1.0] * 4])) for _ in range(13)]
    # Twice its weight gives 9.81 × 0.02 m/s in a step, and so 0.003924 m. With drag, it passes 2 m/s in the 11th.
    assert steps[0][1].tolist() == pytest.approx([0.01, 0.013924], abs=1e-6)
    assert [info["cost"].tolist() for *_, info in steps] == [[0, 0]] * 10 + [[0, 1]] * 3
    assert [truncated.all() for *_, truncated, _ in steps] == [False] * 12 + [True]
    assert steps[-1][-1]["final_obs"][1, 5] > 2 > drones.state[1, 5] == 0


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_the_drones_are_replayed_as_graphs_on_a_pretend_gpu():
    with pretending("cuda", graphs=True) as device:
        figures = measure(CASES["drones-PPOLag-capturable"], REHEARSAL._replace(device="cuda", envs=64))
    assert (list(device.faults), figures["device"]) == ([], "cuda")
    assert device.graphs >= 2


def test_a_case_gives_every_figure_that_its_targets_read():
    figures = measure(CASES["drones-SACLag"], REHEARSAL)
    assert figures["steps"] == REHEARSAL.drone_steps
    assert 0 < figures["steps_per_s"] < figures["training_steps_per_s"]
    assert {target.figure for target in TARGETS if target.case.startswith(("drones", "go1"))} <= figures.keys()


def test_a_run_that_takes_the_gpu_is_timed_on_the_cpu_too():
    made = []

    def algorithm():
        made.append(make(lit_saferl.SACLag, Drones, env_kwargs=arguments, total_steps=10_000))
        return made[-1]

    arguments = {"num_envs": 4, "device": "cpu", "episode_steps": 5}
    with pretending("cuda"):
        figures = beside_cpu.compare(algorithm, REHEARSAL)
    assert (figures["device"], len(made)) == ("cuda", 2)
    assert made[0].steps == made[1].steps < 200
    assert 0 < figures["cpu_steps_per_s"] != figures["steps_per_s"]


def test_a_case_is_left_out_without_its_package():
    assert measure(Case("on_go1:rsl_rl", 1, needs="absent"), REHEARSAL) == {"left_out": "absent is not installed"}


def test_the_readmes_job_is_taken_as_it_is_written():
    *commands, example = readme_job((ROOT / "README.md").read_text(), cut=False)
    assert [command[2] for command in commands] == ["fit", "test", "fit"]
    assert (commands[0][-1], commands[2][-1]) == ("runs/cheetah", "1.5e6")
    assert "lit_saferl.fit(" in example[1]


def test_figures_stand_beside_their_targets():
    results = {"drones-rsl_rl": {"steps_per_s": 100}, "drones-PPOLag": {"steps_per_s": 300, "cost": 25.5}}
    assert [" ".join(line.split()) for line in table(results).splitlines()[2:]] == [
        "drones-PPOLag steps_per_s / drones-rsl_rl steps_per_s 3.00 at least 3 met",
        "drones-PPOLag return at least 22 not measured",
        "drones-PPOLag cost 25.50 at most 25 MISSED",
    ]
    assert not succeeded(results)
    assert succeeded({"drones-PPOLag": {"cost": 25}, "drones-rsl_rl": {"left_out": "rsl_rl is not installed"}})


def test_a_case_that_hangs_is_stopped(tmp_path):
    before = psutil.Process().children()
    found = figures_of([sys.executable, "-c", "import time; time.sleep(60)"], tmp_path / "case.json", 0.1)
    assert found == {"error": "it was stopped after 0 s"}
    assert set(psutil.Process().children()) <= set(before)


def test_a_case_that_fails_does_not_lose_the_others(tmp_path, monkeypatch, capsys):
    def stand_in(command, file, seconds):
        script = "raise ValueError('no luck')" if "readme" in command else f"open({str(file)!r}, 'w').write('{{}}')"
        return figures_of([sys.executable, "-c", script], file, seconds)

    monkeypatch.setattr(check, "RUNS", tmp_path)
    monkeypatch.setattr(check, "figures_of", stand_in)
    assert check.main(["readme", "demo", "--rehearse"]) == 1
    [saved] = tmp_path.glob("*/gpu.jsonl")
    errors = {row["case"]: row.get("error") for row in rows_in(saved)}
    assert errors == {"readme": "it exited with 1: ValueError: no luck", "demo": None}
    assert capsys.readouterr().out.count("not measured") == 2
