"""What must hold when a run is extended, redirected or pushed against a limit that it cannot meet."""

import lightning
import pytest
import torch

import lit_saferl
from benchmarks.outside.toys import LinearReward
from tests.algorithms.runs import fit, make
from tests.algorithms.test_diagnosis import run


def targets(rows):
    return [row["Metrics/CostTarget"] for row in rows if "Metrics/CostTarget" in row]


def lifted(name="PPOLag", **settings):
    """Every episode of its first policy breaks the limit."""
    return make(name, LinearReward, **{"cost_limit": 0.01, "total_steps": 640, **settings})


def test_raising_the_budget_does_not_lift_the_limit_again(tmp_path):
    first = targets(fit(lifted(), save=tmp_path / "run.ckpt").rows)
    assert first[0] > 1 > 0.1 > first[-1]
    assert max(targets(fit(lifted(total_steps=6400), resume=tmp_path / "run.ckpt", max_epochs=24).rows)) < 0.1


def test_a_run_resumes_bit_for_bit_within_its_grace_period(tmp_path):
    def algorithm():
        settings = {"cost_limit": 0.5, "total_steps": 4096, "max_episode_steps": 100, "target": {"grace": 0.3}}
        return lit_saferl.PPOLag("SafetySwimmerVelocity-v1", seed=0, **settings)

    whole = fit(algorithm()).rows
    fit(algorithm(), save=tmp_path / "run.ckpt", max_epochs=3)
    resumed = fit(algorithm(), resume=tmp_path / "run.ckpt").rows
    assert whole[3]["Metrics/CostTarget"] > 1
    assert whole[-1]["Metrics/CostTarget"] < 0.5
    for name in "Metrics/CostTarget", "Train/NoiseRepeat", "Loss/Loss_pi":
        assert [row[name] for row in resumed] == [row[name] for row in whole[3:]]


def test_a_run_resumes_bit_for_bit_with_held_noise(tmp_path):
    def algorithm():
        return lit_saferl.PPOLag("SafetyPointGoal1-v0", total_steps=1536, seed=0)

    whole = fit(algorithm()).rows
    fit(algorithm(), save=tmp_path / "run.ckpt", max_epochs=2)
    resumed = fit(algorithm(), resume=tmp_path / "run.ckpt").rows
    assert whole[2]["Train/NoiseRepeat"] > 1
    assert [row["Loss/Loss_pi"] for row in resumed] == [row["Loss/Loss_pi"] for row in whole[2:]]


def test_a_limit_that_a_callback_sets_applies_at_once():
    class Curriculum(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            algorithm.cost_limit = 0.01 if trainer.current_epoch < 2 else 0.2

    found = targets(fit(lifted(), Curriculum(), max_epochs=3).rows)
    assert found[-2] > 1 > 0.2 > found[-1]


def test_simmers_budget_follows_the_real_limit():
    shares = [row["Metrics/BudgetShare"] for row in fit(lifted("PPOSimmerPID"), max_epochs=4).rows]
    assert shares[-1] < shares[0]


@pytest.mark.parametrize(("name", "part"), [("PPOLag", {"lagrange": {"lr": 5}}), ("CPPOPID", {"pid": {"ki": 5}})])
def test_a_multiplier_without_a_cap_stays_finite(name, part):
    uncapped = {key: {**value, "max": None} for key, value in part.items()}
    algorithm, _ = run({"cost_slope": 0}, 0.5, name, total_steps=1280, **uncapped)
    assert algorithm.constraint.multipliers.item() == 1e6


def test_return_that_is_given_up_for_safety_is_no_failure():
    algorithm, warned = run({}, 0.15, total_steps=6400, exploration={"initial_std": 0.3})
    assert algorithm.metrics["Metrics/EpRet"] < -0.7
    assert (algorithm.notes(), warned) == ([], [])


def test_the_state_dict_carries_the_largest_cost_of_training():
    fit(trained := lifted(total_steps=96))
    (other := lifted()).load_state_dict(trained.state_dict())
    assert other.policy.largest_training_cost == trained.policy.largest_training_cost != None  # noqa: E711
    assert torch.equal(other.actor.log_std, trained.actor.log_std)


def test_a_large_minibatch_does_not_multiply_the_environments():
    assert lit_saferl.PPO("Cruise-v0", optimization={"batch_size": 1e6})._env_count() == 128
