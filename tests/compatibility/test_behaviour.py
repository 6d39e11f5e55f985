"""A run that version 1 began, or that its config describes, learns as that version did.

`learned_by_1.json` holds what `learned` gave at the release of version 1, whose files are beside it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lit_saferl
from lit_saferl.cli import main
from tests.algorithms.runs import fit, weights
from tests.compatibility.record import SAVED

EXPECTED = Path(__file__).with_name("learned_by_1.json")
SMALL = {"hidden": [4]}
PROGRAM = {"max_episode_steps": 8, "num_envs": 2, "rollout": {"size": 32}, "actor": SMALL, "critic": SMALL}
OWN = {
    "PPOLag": {"cost_critic": SMALL, "optimization": {"batch_size": 16}},
    "SACLag": {"replay": {"batch_size": 8, "warmup_steps": 16}},
}
LONGER = {"total_steps": 640, "cost_limit": 0.2}
"""A limit that binds, and time for it to."""


def learned(name, way):
    path = f"{name}.ckpt"
    if way == "config":
        algorithm = lit_saferl.Algorithm.from_config(
            yaml.safe_load(Path(f"{name}.yaml").read_text())["model"], **LONGER, seed=0
        )
    elif way == "checkpoint":
        algorithm = lit_saferl.Algorithm.load_from_checkpoint(path, **LONGER)
    else:
        algorithm = getattr(lit_saferl, name)("Cruise-v0", **PROGRAM, **OWN[name], **LONGER)
    rows = fit(algorithm, resume=None if way == "config" else path).rows
    return [*weights(algorithm.policy).tolist(), max(row.get("Metrics/LagrangeMultiplier", 0) for row in rows)]


@pytest.fixture(autouse=True)
def _saved_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED / "1", tmp_path / "saved"))


@pytest.mark.parametrize("way", ["config", "checkpoint", "program"])
@pytest.mark.parametrize("name", OWN)
def test_it_learns_the_same_weights(name, way):
    expected = json.loads(EXPECTED.read_text())[f"{name} {way}"]
    assert expected[-1] > 0
    np.testing.assert_allclose(learned(name, way), expected, atol=2e-3)


def test_a_program_keeps_the_behaviour_through_a_second_interruption():
    def program():
        return lit_saferl.PPOLag("Cruise-v0", **PROGRAM, **OWN["PPOLag"], **LONGER)

    fit(program(), resume="PPOLag.ckpt", save="again.ckpt", max_epochs=6)
    fit(resumed := program(), resume="again.ckpt")
    expected = json.loads(EXPECTED.read_text())["PPOLag program"][:-1]
    np.testing.assert_allclose(weights(resumed.policy), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("flags", "grace", "rule"),
    [
        ("--config PPOLag.yaml", 0, "relative"),
        ("--ckpt_path PPOLag.ckpt", 0, "relative"),
        ("--ckpt_path PPOLag.ckpt --model.target.grace 0.1", 0.1, "relative"),
        ("--config PPOLag.yaml --model SACLag --model.replay.batch_size 8", 0.3, "relative"),
        ("--model PPOLag --model.env Cruise-v0 --model.target.margin 0.3", 0.2, "log"),
    ],
)
def test_the_command_line_migrates_what_version_1_saved_and_nothing_else(flags, grace, rule, capsys):
    assert not main(["fit", *flags.split(), "--print_config"])
    arguments = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert (arguments["target"]["grace"], arguments["lagrange"]["rule"]) == (grace, rule)


def test_a_setting_that_a_preset_or_a_dataclass_no_longer_gives_comes_from_the_checkpoint():
    checkpoint = torch.load("SACLag.ckpt")
    saved = checkpoint["lit_saferl"]["arguments"]
    saved.update(action_repeat=2)
    saved["critic"]["activation"], saved["lagrange"]["guard"] = "relu", None
    torch.save(checkpoint, "edited.ckpt")
    program = {**PROGRAM, **OWN["SACLag"], "num_envs": None, "critic": lit_saferl.Network(hidden=(4,))}
    fit(algorithm := lit_saferl.SACLag("Cruise-v0", total_steps=200, **program), resume="edited.ckpt")
    found = algorithm.saved_arguments()[0]
    assert (algorithm.policy.action_repeat, found["num_envs"], found["total_steps"]) == (2, 2, 200)
    assert (found["critic"]["activation"], algorithm.constraint.guard) == ("relu", None)
