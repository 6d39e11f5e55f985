import math

import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lit_saferl
from lit_saferl.callbacks import Evaluation, PlannerLogging
from lit_saferl.callbacks.planning import forecasts
from lit_saferl.errors import CheckpointError, SettingError
from lit_saferl.planning import CCE, Dynamics, Prediction
from tests.algorithms.envs import Counter, Noise, Squash
from tests.algorithms.runs import fit, make, play, weights


class Counting(Dynamics):
    """The true model of Counter, which also notes what it was last fitted on."""

    def __init__(self, observations, actions, pace=1.0):
        super().__init__()
        self.pace = pace
        self.register_buffer("rows", torch.zeros(()))

    def forward(self, observation, action, noise):
        return Prediction(observation + self.pace, observation + 1, torch.ones_like(observation))

    def fit(self, data, generator):
        self.data = data
        return {"Train/Rows": self.rows.fill_(len(data.action))}


class Blind(Dynamics):
    def __init__(self, observations, actions):
        super().__init__()

    def forward(self, observation, action, noise):
        return Prediction(observation)


def effort(observation, action, next_observation):
    """Noise's reward, and its cost."""
    return action[:, 0]


def test_a_users_dynamics_is_fitted_on_raw_steps_and_is_saved(tmp_path):
    own = {"dynamics": Counting, "dynamics_kwargs": {"pace": 2.0}}
    algorithm = make("CCEPETS", Counter, env_kwargs={"length": 5}, action_repeat=2, total_steps=240, **own)
    rows = fit(algorithm, save=tmp_path / "run.ckpt").rows
    data = algorithm.actor.world.dynamics.data
    # The third decision of each episode is cut to one step, and left out.
    steps = torch.cat([data.observation, data.reward, data.cost, data.next_observation], 1)
    assert steps.unique(dim=0).tolist() == [[0, 1 + 2, 2, 2], [2, 3 + 4, 2, 4]]
    loaded = lit_saferl.load(tmp_path / "run.ckpt").actor.world.dynamics
    assert (loaded.pace, loaded.rows) == (2, rows[-1]["Train/Rows"])


def test_given_functions_see_the_environments_own_actions_and_keep_the_limit():
    own = {"dynamics": Blind, "model_reward": effort, "model_cost": effort}
    search = {"samples": 60, "iterations": 4, "horizon": 1}
    algorithm = make("RCEPETS", Noise, cost_limit=1.0, total_steps=1600, rollout={"size": 100}, search=search, **own)
    fit(algorithm)
    # Episodes last 5 steps on average and at most 7, so the uncorrected budget would spend only 0.71.
    assert algorithm.evaluate(200).costs.mean() == pytest.approx(0.93, abs=0.1)


def test_a_lambda_is_asked_for_again_when_the_policy_is_loaded(tmp_path):
    algorithm = make("CCEPETS", Noise, model_cost=lambda before, action, after: action[:, 0])
    fit(algorithm, save=tmp_path / "run.ckpt")
    with pytest.raises(CheckpointError, match=r"load\(path, model_cost=...\)"):
        lit_saferl.load(tmp_path / "run.ckpt")
    with pytest.raises(SettingError, match="must return a tensor"):
        lit_saferl.load(tmp_path / "run.ckpt", model_cost=lambda before, action, after: 0)
    assert play(lit_saferl.load(tmp_path / "run.ckpt", model_cost=effort), Noise()) == play(algorithm.policy, Noise())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_kwargs": {"action": "discrete"}}, "needs continuous actions.*PPOLag"),
        ({"env_kwargs": {"observation": "image"}}, "no image.*SACLag"),
        ({"env_kwargs": {"observation": "privileged"}}, "privileged.*SACLag"),
        ({"encoder": Squash}, "takes no encoder"),
        ({"search": {"particles": 3}}, r"particles \(3\) must be a multiple of ensemble.elites \(2\)"),
        ({"ensemble": {"elites": 4}}, r"elites \(4\) is above members \(3\)"),
        ({"model_cost": lambda observation: 0}, r"model_cost\(observation, action, next_observation\)"),
        ({"model_cost": lambda before, action, after: action}, r"shape \(rows,\), but 3 rows gave \(3, 2\)"),
        ({"model_reward": lambda before, action, after: 0.0}, "3 rows gave float"),
        ({"model_cost": lambda before, action, after: after.astype(int)}, "raised AttributeError.*torch tensors"),
        ({"lagrange": {}}, "no setting 'lagrange'. It is for PDO, .*SACLag"),
        ({"dynamics": Squash}, "subclass of lit_saferl.planning.Dynamics"),
        ({"dynamics": Blind}, "Blind predicts no reward.*model_reward"),
        ({"dynamics": Blind, "dynamics_kwargs": {"pace": 1}}, "Cannot call Blind"),
        ({"dynamics": Counting}, r"reward of shape \(2, 3, 3\).*must be \(2, 3, 1\)"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(SettingError, match=message):
        make("SafeLOOP", Noise, **settings).setup("policy")


def test_a_task_brings_its_cost_function_and_action_repeat_unless_told_otherwise():
    def design(**settings):
        return lit_saferl.SafeLOOP("SafetyPointGoal1-v0-modelbased", **settings).design

    assert (list(design().given), design().repeat) == (["cost"], 5)
    assert (design(model_cost="learned").given, design(action_repeat=2).repeat) == ({}, 2)
    assert design(wrappers=[lambda env: env]).given == {}


def test_each_episode_begins_with_no_plan_and_evaluation_leaves_trainings_alone():
    def trained(*callbacks):
        algorithm = make("LOOP", Counter, env_kwargs={"length": 5}, total_steps=128)
        return algorithm, fit(algorithm, *callbacks).rollouts[-1].rollout

    (plain, rollout), (watched, _) = trained(), trained(Evaluation(every_steps=32), PlannerLogging())
    assert torch.equal(weights(plain), weights(watched))
    assert torch.equal((rollout.inputs.memory == 0).all(-1), rollout.observation[..., 0] == 0)


def test_the_planner_follows_the_reward_weights():
    def mean_effort(reward_weights):
        algorithm = make("PETS", Noise, env_kwargs={"rewards": 2}, reward_weights=reward_weights, total_steps=192)
        fit(algorithm)
        return algorithm.evaluate(10).rewards[:, 0].mean()

    assert mean_effort([1, 0]) > 2 * mean_effort([0, 1])


@pytest.mark.parametrize("options", [{"precision": "bf16-mixed"}, {"precision": "64-true"}, {}], ids=str)
def test_other_precisions_train(options):
    rows = fit(make("SafeLOOP", Noise, ensemble={"bfloat16": not options}), **options).rows
    assert all(math.isfinite(value) for row in rows for value in row.values())


def test_a_warm_start_carries_the_model_and_the_actor(tmp_path):
    first = make("SafeLOOP", Noise)
    fit(first, save=tmp_path / "loop.ckpt")
    start = {"warm_start": tmp_path / "loop.ckpt", "seed": 1, "total_steps": 200, "replay": {"warmup_steps": 64}}
    planner, learner = make("RCEPETS", Noise, **start), make("SACLag", Noise, **start)
    for algorithm in planner, learner:
        fit(algorithm, max_epochs=1)
    assert torch.equal(weights(planner.actor.world), weights(first.actor.world))
    assert torch.equal(weights(learner.actor), weights(first.actor.guide.actor))

    fit(make("SAC", Noise), save=tmp_path / "sac.ckpt")
    with pytest.raises(SettingError, match="only a dynamics model"):
        fit(make("PETS", Noise, warm_start=tmp_path / "sac.ckpt"))


@pytest.mark.parametrize("name", ["LOOP", "SafeLOOP", "CAPPETS"])
def test_the_callback_logs_the_plans_of_training_and_draws_them(name, tmp_path):
    algorithm, board = make(name, Noise), TensorBoardLogger(tmp_path, name="", version="")
    warm_up, *_, row = fit(algorithm, PlannerLogging(), Evaluation(), logger=board).rows
    assert "Plan/iter" not in warm_up
    assert (row["Plan/iter"], algorithm.actor.watcher) == (2, None)
    safe = algorithm.constrained
    logged = {"last_var": True, "episode_returns": True, "episode_costs": safe, "var_penalty": name == "CAPPETS"}
    for key, wanted in logged.items():
        assert (f"Plan/{key}_mean" in row) == wanted
        assert not wanted or row[f"Plan/{key}_min"] <= row[f"Plan/{key}_mean"] <= row[f"Plan/{key}_max"]
    assert 0 <= row["Plan/feasible_num"] <= 11 if safe else "Plan/feasible_num" not in row
    assert [image.step for image in EventAccumulator(str(tmp_path)).Reload().Images("Plan/forecast")] == [64, 96]


def test_the_forecasts_of_a_true_model_are_what_came():
    algorithm, plans = make("CCEPETS", Counter, dynamics=Counting, total_steps=64), []
    algorithm.actor.watcher = plans.append
    curves = forecasts(plans, fit(algorithm).rollouts[-1].rollout, (1.0,))
    # Steps earn 1 to 4. Of those with k more before the time limit, the k-th next earns k + 1 to 4.
    assert [each.tolist() for each in curves["Reward"]] == [[2.5, 3, 3.5]] * 2
    assert [each.tolist() for each in curves["Cost"]] == [[1, 1, 1]] * 2


def test_the_callback_ignores_an_algorithm_that_does_not_plan():
    assert not any(name.startswith("Plan/") for name in fit(make("SAC", Noise), PlannerLogging()).rows[-1])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("PETS", {"cem": CCE()}, "PETS keeps no limit.*CCEPETS"),
        ("CAPPETS", {"dynamics": Counting}, "no uncertainty.*CCEPETS"),
        ("PETS", {"action_repeat": 5}, r"one whole action_repeat \(5 steps\)"),
        ("CCEPETS", {"model_cost": lambda before, action, after: (before - 1).sqrt()}, r"real step, from \[0.0\]"),
    ],
)
def test_what_would_fail_in_silence_is_refused(name, settings, message):
    with pytest.raises(SettingError, match=message):
        fit(make(name, Counter, **settings))


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.ckpt"
    fit(make("CCEPETS", "Cruise-v0", max_episode_steps=6), max_epochs=2, save=path)
    return path


def test_a_loaded_planner_follows_a_new_limit_and_new_weights(half_done):
    algorithm = lit_saferl.Algorithm.load_from_checkpoint(half_done, cost_limit=0.5)
    assert algorithm.actor.budget == lit_saferl.load(half_done).actor.budget / 2 > 0
    algorithm.cost_limit, algorithm.reward_weights = 0, [-1]
    assert (algorithm.actor.budget, algorithm.actor.world.reward_weights) == (0, -1)


def test_a_run_resumes_with_another_horizon_but_not_another_model(half_done):
    longer = lit_saferl.Algorithm.load_from_checkpoint(half_done, search={"horizon": 5, "particles": 2})
    assert fit(longer, resume=half_done).rollouts[0].rollout.inputs.memory.shape[-1] == 5 * 2
    ensemble = longer.design.ensemble.updated({"activation": "relu"})
    for change in {"action_repeat": 2}, {"ensemble": ensemble}:
        with pytest.raises(CheckpointError, match="saved state depends on it"):
            lit_saferl.Algorithm.load_from_checkpoint(half_done, **change)


def test_a_planner_with_no_warm_up_still_tries_actions():
    assert fit(make("PETS", "Cruise-v0", replay={"warmup_steps": 0})).rollouts[0].rollout.action.std() > 0.2
