import subprocess
import sys
from pathlib import Path

import pytest

import lit_saferl
from lit_saferl.config.catalog import ALGORITHMS, FAMILIES
from lit_saferl.errors import SettingError
from lit_saferl.tasks.registry import TASKS
from tests.algorithms.envs import Noise


def rows(text):
    return {words[0]: words[1:] for line in text.splitlines() if (words := line.split())}


def test_it_names_every_algorithm_and_task_with_what_is_known_of_it(run):
    table = rows(run("list").out)
    assert table.keys() >= {*ALGORITHMS, *FAMILIES, *TASKS}
    assert table["PPOLag"] == ["on-policy", "several", "yes"]
    assert table["CPO"] == ["on-policy", "several", "no"]
    assert table["model-based"][-1] == "no"
    assert table["Cruise-v0"][:2] == ["10", "50"]


def test_one_section_can_be_asked_for(run):
    assert rows(run("list tasks").out).keys() & {"PPO", "Cruise-v0"} == {"Cruise-v0"}
    assert rows(run("list algorithms").out).keys() & {"PPO", "Cruise-v0"} == {"PPO"}
    assert "Did you mean tasks?" in run("list task", status=2).err


def test_neither_list_nor_help_imports_torch():
    script = "import sys, cli; sys.exit(cli.main(['list']) or cli.main(['--help']) or 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "PPOLag" in done.stdout
    assert "usage: lit-saferl" in done.stdout


@pytest.mark.parametrize("name", ["PPO", "SAC", "TD3", "PETS", "CRR"])
def test_a_family_takes_the_spaces_that_it_is_listed_with(name):
    family = FAMILIES[ALGORITHMS[name].family]

    def takes(**spaces):
        data = {"dataset": "unread.npz"} if name == "CRR" else {}
        try:
            getattr(lit_saferl, name)(Noise, env_kwargs=spaces, max_episode_steps=7, **data).setup("policy")
        except SettingError:
            return False
        return True

    assert takes()
    assert takes(action="masked") == (name in family.actions or family.actions.startswith("any"))
    for kind in "image", "discrete", "privileged":
        assert takes(observation=kind) == (kind not in family.observations)
