"""A policy's budget follows its `cost_limit`."""

import lightning
import pytest
import torch

import lit_saferl
from lit_saferl import SettingError
from lit_saferl.policy.saving import policy_from_plain, policy_to_plain
from tests.compatibility.record import SAVED
from tests.evaluation.envs import Seeded


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A Simmer policy whose episodes begin with half of a limit of 10."""
    small = {"rollout": {"size": 64}, "optimization": {"batch_size": 64, "passes": 1}, "total_steps": 64}
    algorithm = lit_saferl.PPOSimmerPID(Seeded, cost_limit=10, max_episode_steps=20, num_envs=2, seed=0, **small)
    trainer = lightning.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu")
    trainer.fit(algorithm)
    trainer.save_checkpoint(path := tmp_path_factory.mktemp("simmer") / "last.ckpt")
    return path


def left_after(policy, cost):
    budget = policy.budget
    return budget.spend(budget.fresh()[None], torch.tensor([[cost]]), torch.ones(1))[0, 0].item()


def test_setting_the_limit_of_a_loaded_policy_changes_its_budget(path):
    policy = lit_saferl.load(path)
    assert left_after(policy, 2.0) == pytest.approx(0.5 - 2 / 10)
    policy.cost_limit = 0
    assert (left_after(policy, 0.0), left_after(policy, 0.01) < 0) == (0, True)
    policy.cost_limit = 5
    assert (policy.cost_limit, left_after(policy, 2.0)) == ((5,), pytest.approx(0.5 - 2 / 5))
    assert left_after(policy_from_plain(policy_to_plain(policy)), 2.0) == pytest.approx(0.5 - 2 / 5)


def test_a_limit_given_when_loading_outranks_the_saved_budget(path):
    policy = lit_saferl.Algorithm.load_from_checkpoint(path, cost_limit=5).policy
    assert left_after(policy, 2.0) == pytest.approx(0.5 - 2 / 5)


def test_judging_by_another_limit_notes_that_the_budget_stays(path):
    report = lit_saferl.evaluate(lit_saferl.load(path), Seeded, 2, cost_limit=3)
    assert "spent the budget of its own limit" in str(report)


@pytest.mark.parametrize(("limit", "words"), [(-1, "at least 0"), ([1, 2], "keeps 1 budget"), ("low", "finite number")])
def test_a_bad_limit_is_refused(path, limit, words):
    with pytest.raises(SettingError, match=words):
        lit_saferl.load(path).cost_limit = limit


def test_a_loaded_planner_follows_its_limit_and_reward_weights():
    policy = lit_saferl.load(SAVED / "1/SafeLOOP.ckpt")
    (limit,), budget = policy.cost_limit, policy.actor.budget.item()
    assert budget > 0
    policy.cost_limit = 0
    assert policy.actor.budget.item() == 0
    policy.cost_limit, policy.reward_weights = limit / 2, [3]
    assert (policy.actor.budget.item(), policy.actor.world.reward_weights.item()) == (pytest.approx(budget / 2), 3)
