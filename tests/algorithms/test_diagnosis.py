"""A run that fails says why, in its report and in one warning."""

import warnings

import gymnasium
import lightning
import numpy as np
import pytest

from tests.algorithms.runs import TINY, fit, make

SLOW = {
    "actor": {**TINY, "lr": 2e-3},
    "optimization": {"passes": 2, "decay": False},
    "exploration": {"initial_std": 0.1, "final_std": 0.1},
    "target": {"grace": 0},
}


class Lever(gymnasium.Env):
    """One step, whose reward and cost are straight lines in the action, with a little noise."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, reward_slope=1.0, cost_slope=1.0, cost_base=1.0, cost_noise=0.1):
        self.reward_slope, self.cost_slope = reward_slope, cost_slope
        self.cost_base, self.cost_noise = cost_base, cost_noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        luck = self.np_random.random(2)
        reward = self.reward_slope * action[0] + 0.1 * luck[0]
        cost = self.cost_base + self.cost_slope * action[0] + self.cost_noise * luck[1]
        return np.zeros(1, np.float32), float(reward), True, False, {"cost": float(cost)}


def run(env_kwargs, cost_limit, name="PPOLag", **settings):
    settings = {"rollout": {"size": 64}, "total_steps": 3200, **settings}
    algorithm = make(name, Lever, env_kwargs=env_kwargs, cost_limit=cost_limit, **settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(algorithm)
    return algorithm, [str(each.message) for each in caught if str(each.message).startswith("At step")]


@pytest.mark.parametrize(
    ("seen", "cure", "env_kwargs", "cost_limit", "settings"),
    [
        ("The return is no better than at the start", "total_steps", {"reward_slope": 0}, 5, {}),
        ("The cost never varied", "cost_fn", {"cost_slope": 0, "cost_noise": 0}, 5, {}),
        ("The cost never fell", "actions affect it", {"cost_slope": 0}, 0.5, {}),
        ("may be out of reach", "Raise cost_limit", {"cost_base": 2, "reward_slope": -1}, 0.5, {}),
        ("The return was still rising", "Raise total_steps", {}, 5, SLOW),
        ("The cost was still falling", "Raise total_steps", {"cost_base": 1.5, "reward_slope": -1}, 0.5, SLOW),
    ],
)
def test_each_failure_is_named_with_a_cure(seen, cure, env_kwargs, cost_limit, settings):
    algorithm, warned = run(env_kwargs, cost_limit, **settings)
    [note] = [note for note in algorithm.evaluate(5).notes if seen in note]
    assert cure in note
    [warning] = warned
    assert seen in warning


def test_a_cost_that_the_baseline_avoids_is_not_taken_for_a_fault():
    never = {"cost_slope": 0, "cost_noise": 0, "cost_base": 0}
    _, [warning] = run(never, 5, baseline=lambda observation: [0.0], total_steps=1280)
    assert "That is fine if the first policy already avoided this cost" in warning


def test_the_warning_comes_while_there_is_time_to_stop_the_run():
    _, [warning] = run({"cost_slope": 0}, 0.5)
    assert warning.startswith("At step 1,920: ")


@pytest.mark.parametrize("name", ["PPOLag", "TRPOLag", "PPO"])
def test_a_healthy_run_gets_no_note(name):
    algorithm, warned = run({}, 1.7, name, total_steps=6400)
    assert (algorithm.notes(), warned) == ([], [])


def test_a_report_that_is_within_the_limit_drops_the_doubt_about_it():
    algorithm, _ = run({"cost_slope": 0}, 0.5)
    assert any("never fell" in note for note in algorithm.evaluate(100).notes)
    cheap = Lever(cost_slope=0, cost_base=0)
    algorithm.eval_source = type(algorithm.source)(cheap)
    report = algorithm.evaluate(100)
    assert report.verdict == "likely"
    assert not any("never fell" in note for note in report.notes)


def test_a_limit_that_was_just_lowered_raises_no_warning():
    class Lower(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            if algorithm.progress > 0.9:
                algorithm.cost_limit = 0.5

    algorithm = make("PPOLag", Lever, cost_limit=1.7, rollout={"size": 64}, total_steps=6400)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "At step")
        fit(algorithm, Lower())
    assert any("The cost" in note for note in algorithm.notes())


def test_a_checkpoint_keeps_the_notes(tmp_path):
    algorithm = make("PPOLag", Lever, env_kwargs={"cost_slope": 0}, cost_limit=0.5, total_steps=640)
    with pytest.warns(UserWarning, match="never fell"):
        fit(algorithm, save=tmp_path / "run.ckpt")
    assert type(algorithm).load_from_checkpoint(tmp_path / "run.ckpt").notes() == algorithm.notes() != []


@pytest.mark.parametrize("grace", [0, 0.2])
def test_only_a_run_that_had_a_grace_period_is_advised_to_do_without(grace):
    algorithm, _ = run({"cost_base": 2, "reward_slope": -1}, 0.5, target={"grace": grace})
    [note] = [each for each in algorithm.notes() if "stopped falling" in each]
    assert ("target.grace 0" in note) == bool(grace)
