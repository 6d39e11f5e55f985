import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import lit_saferl
from tests.algorithms.envs import Counter
from tests.algorithms.runs import GRU, LSTM, fit, make, weights

CRUISE = {"env": "Cruise-v0", "max_episode_steps": 11, "cost_limit": 0.3, "total_steps": 128}
RUNS = {
    "feed-forward": ("PPOLag", CRUISE),
    "adam multiplier": ("PPOLag", {**CRUISE, "lagrange": {"rule": "adam"}, "exploration": {"final_std": 0.1}}),
    "gru": ("CPPOPID", {**CRUISE, "memory": GRU}),
    "lstm, v-trace": ("PPOLag", {**CRUISE, "memory": LSTM, "advantage": {"estimator": "vtrace"}}),
    "overlap": ("PPOLag", {**CRUISE, "total_steps": 192, "optimization": {"overlap": True}}),
    "overlap, gru": ("PPOLag", {**CRUISE, "total_steps": 192, "optimization": {"overlap": True}, "memory": GRU}),
    "saute": ("PPOSaute", CRUISE),
    "simmer, action repeat": ("TRPOSimmerPID", {**CRUISE, "action_repeat": 2, "total_steps": 256}),
    "early termination": ("PPOEarlyTerminated", CRUISE),
    "cpo": ("CPO", CRUISE),
    "discrete": ("PPOLag", {**CRUISE, "env": "Courier-v0"}),
    "velocity": ("PPOLag", {**CRUISE, "env": "SafetyHopperVelocity-v1"}),
    "replay, in warm-up": ("SACLag", {**CRUISE, "total_steps": 192, "replay": {"warmup_steps": 96}}),
    "replay, wrapped round": ("SACLag", {**CRUISE, "replay": {"size": 27, "n_step": 3, "update_ratio": 0.3}}),
    "replay, lagging actor": ("TD3PID", {**CRUISE, "env": "SafetyHopperVelocity-v1", "replay": {"size": 50}}),
    "planner": ("CAPPETS", {**CRUISE, "replay": {"size": 50}}),
    "planner, in warm-up": ("SafeLOOP", {**CRUISE, "total_steps": 192, "replay": {"warmup_steps": 96}}),
    "planner, navigation": (
        "SafeLOOP",
        {"env": "SafetyPointGoal1-v0-modelbased", "total_steps": 640, "max_episode_steps": 23},
    ),
    "replay, action repeat": ("DDPGLag", {**CRUISE, "action_repeat": 2, "total_steps": 256}),
}


def untimed(rows):
    return [{name: value for name, value in row.items() if not name.startswith("Time/")} for row in rows]


def resumed(path, **options):
    algorithm = lit_saferl.Algorithm.load_from_checkpoint(path)
    return algorithm, fit(algorithm, resume=path, **options).rows


@pytest.mark.parametrize("run", RUNS)
def test_a_resumed_run_is_bit_equal_to_an_unbroken_one(run, tmp_path):
    name, settings = RUNS[run]
    whole = make(name, **settings)
    every_epoch = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    rows = fit(whole, every_epoch, enable_checkpointing=True).rows

    algorithm, later_rows = resumed(tmp_path / "epoch=1.ckpt")
    assert len(later_rows) >= 2
    assert untimed(later_rows) == untimed(rows[2:])
    assert torch.equal(weights(algorithm), weights(whole))


def test_a_checkpoint_saved_by_step_count_resumes_bit_equal(tmp_path):
    whole = make("PPOLag", **CRUISE)
    fit(whole, ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1), enable_checkpointing=True)
    algorithm, _ = resumed(tmp_path / "step=2.ckpt")
    assert torch.equal(weights(algorithm), weights(whole))


@pytest.mark.parametrize("name", ["PPOLag", "SACLag", "SafeLOOP"])
@pytest.mark.parametrize("precision", ["32-true", "64-true"])
def test_a_run_saved_after_it_was_stopped_resumes_bit_equal(name, precision, tmp_path):
    whole = make(name, **CRUISE)
    fit(whole, precision=precision)
    fit(make(name, **CRUISE), max_epochs=2, save=tmp_path / "half.ckpt", precision=precision)
    algorithm, _ = resumed(tmp_path / "half.ckpt", precision=precision)
    assert torch.equal(weights(algorithm), weights(whole))


def test_a_finished_run_continues_only_with_a_larger_budget(tmp_path):
    path = tmp_path / "run.ckpt"
    first = make("PPOLag", **CRUISE)
    fit(first, save=path)
    same, rows = resumed(path)
    assert rows == []
    assert torch.equal(weights(same), weights(first))

    longer = lit_saferl.Algorithm.load_from_checkpoint(path, total_steps=192)
    assert [row["TotalEnvSteps"] for row in fit(longer, resume=path).rows] == [160, 192]
    assert not torch.equal(weights(longer), weights(first))


def test_a_users_environment_is_reset_and_its_cut_episodes_are_dropped(tmp_path):
    path = tmp_path / "run.ckpt"
    fit(make("PPOLag", Counter, env_kwargs={"length": 5}, total_steps=64), max_epochs=1, save=path)
    recorder = fit(lit_saferl.Algorithm.load_from_checkpoint(path), resume=path)
    assert recorder.rollouts[0].observation[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
    [row] = recorder.rows
    assert (row["TotalEnvSteps"], row["Metrics/EpLen"], row["Metrics/EpRet"]) == (64, 5, 15)


def test_a_run_resumes_with_another_number_of_environments(tmp_path):
    path = tmp_path / "run.ckpt"
    fit(make("PPOLag", **CRUISE, memory=GRU), max_epochs=2, save=path)
    recorder = fit(lit_saferl.Algorithm.load_from_checkpoint(path, num_envs=2), resume=path)
    assert [tuple(rollout.length.shape) for rollout in recorder.rollouts] == [(16, 2), (16, 2)]


def test_a_built_in_tasks_run_resumes_on_an_environment_that_cannot_take_its_state(tmp_path):
    path = tmp_path / "run.ckpt"
    fit(make("PPOLag", **CRUISE), max_epochs=2, save=path)
    algorithm = lit_saferl.Algorithm.load_from_checkpoint(path, wrappers=[lambda env: env])
    assert [row["TotalEnvSteps"] for row in fit(algorithm, resume=path).rows] == [96, 128]


def test_a_limit_changed_during_the_run_is_the_one_resumed(tmp_path):
    algorithm = make("PPOLag", **CRUISE)
    algorithm.cost_limit = 7
    fit(algorithm, max_epochs=1, save=tmp_path / "run.ckpt")
    assert lit_saferl.Algorithm.load_from_checkpoint(tmp_path / "run.ckpt").cost_limit == (7.0,)
    assert lit_saferl.load(tmp_path / "run.ckpt").cost_limit == (7.0,)


@pytest.mark.parametrize("change", [{"env": "SafetyPointGoal2-v0"}, {"max_episode_steps": 30}], ids=str)
def test_a_run_that_moves_to_another_task_begins_new_episodes(change, tmp_path):
    path = tmp_path / "run.ckpt"
    settings = {"total_steps": 64, "max_episode_steps": 20, "rollout": {"size": 32, "stagger": False}}
    fit(make("PPOLag", "SafetyPointGoal1-v0", **settings), max_epochs=1, save=path)
    algorithm = lit_saferl.Algorithm.load_from_checkpoint(path, **change)
    fit(algorithm, resume=path)
    assert algorithm.episodes.carried[:, -1].tolist() == [8] * 4  # The old episodes would be 16 steps long.
