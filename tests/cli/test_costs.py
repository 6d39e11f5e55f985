"""Ready-made costs as flags, in config files and in checkpoints."""

import json
from pathlib import Path

import lightning
import pytest
import yaml

import lit_saferl
from lit_saferl.costs import ActionSize, Failure, ObservationBound

BOUND = {"class_path": "ObservationBound", "init_args": {"index": 0, "high": -2}}  # Every step breaks it.


def mean_costs(folder):
    return [each["mean"] for each in json.loads(Path(folder, "report.json").read_text())["costs"]]


def test_flags_are_stored_so_that_later_commands_need_none(run):
    flags = "--model.cost_fn ObservationBound --model.cost_fn.index 0 --model.cost_fn.init_args.high -2"
    plant = "--model.env Pendulum-v1 --model.max_episode_steps 5 --model.cost_limit 1"
    run(f"fit --config tiny.yaml {plant} {flags} --model.total_steps 200 --trainer.default_root_dir a")
    run("fit --ckpt_path a/checkpoints/last.ckpt --model.total_steps 400")
    run("test --ckpt_path a/checkpoints/last.ckpt --trainer.default_root_dir b")
    run("test --ckpt_path a/checkpoints/last.ckpt --trainer.default_root_dir c --model.cost_fn.high 2")
    assert [mean_costs(folder) for folder in "abc"] == [[5], [5], [0]]
    run("collect a/checkpoints/last.ckpt --episodes 2 --out log.npz")
    assert lit_saferl.read_dataset("log.npz").episode_costs.tolist() == [[5], [5]]
    assert "cost 5 " in run(f"check {plant} {flags} --episodes 2").out
    printed = yaml.safe_load(run("fit --config a/config.yaml --print_config").out)
    assert printed["model"]["init_args"]["cost_fn"] == {"class_path": "ObservationBound", "index": 0, "high": -2}


def test_a_list_given_in_python_is_stored(run):
    costs = [ObservationBound(0, high=-2), Failure()]
    settings = {"cost_limit": [1, 1], "max_episode_steps": 5, "num_envs": 2, "total_steps": 20}
    algorithm = lit_saferl.PPOLag("Pendulum-v1", cost_fn=costs, **settings)
    trainer = lightning.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(algorithm)
    trainer.save_checkpoint("saved.ckpt")
    run("test --ckpt_path saved.ckpt --report.episodes 2 --trainer.default_root_dir a")
    assert mean_costs("a") == [5, 0]
    config = json.loads(json.dumps(algorithm.to_config()))
    assert lit_saferl.Algorithm.from_config(config).evaluate(1).costs.tolist() == [[5, 0]]
    report = lit_saferl.evaluate(algorithm.policy, "Pendulum-v1", 1, cost_fn=["Failure", BOUND], max_episode_steps=3)
    assert report.costs.tolist() == [[0, 3]]


def test_a_subclass_is_not_stored_as_its_parent():
    class Doubled(ActionSize):
        def __call__(self, *step):
            return 2 * super().__call__(*step)

    with pytest.raises(lit_saferl.SettingError, match="cost_fn cannot be written"):
        lit_saferl.PPO("Pendulum-v1", cost_fn=Doubled()).to_config()
