"""Saute, Simmer and early termination, on episodes whose step t earns t and costs 1."""

import pytest
import torch
from torch import tensor

from lit_saferl.constraints.saute import Saute, SauteBudget
from lit_saferl.constraints.simmer import Simmer, SimmerBudget
from tests.algorithms.envs import Counter
from tests.algorithms.runs import fit, make
from tests.constraints.signals import signal


def collected(name, limit, **settings):
    """Two episodes of four steps: the rollout as collected, as learned from, and the metrics."""
    one_rollout = {"num_envs": 1, "total_steps": 8, "rollout": {"size": 8}, "optimization": {"batch_size": 8}}
    algorithm = make(name, Counter, cost_limit=limit, max_episode_steps=4, **one_rollout, **settings)
    recorder = fit(algorithm)
    [rollout], [row] = recorder.rollouts, recorder.rows
    return rollout, algorithm.constraint.rewrite(rollout, tensor([float(limit)], dtype=torch.float64)), row


def flat(values):
    return values.flatten().tolist()


def prepared(constraint, limit, horizon=4, progress=0.0):
    budget = constraint.budget()
    constraint.prepare(budget, tensor([float(limit)], dtype=torch.float64), horizon, progress)
    return budget


def test_saute_replaces_the_reward_once_the_budget_is_overspent():
    rollout, learned, _ = collected("PPOSaute", 2.5, saute={"gamma": 1.0, "unsafe_reward": -7.0})
    assert flat(rollout.budget_left) == pytest.approx([0.6, 0.2, -0.2, -0.6] * 2)
    assert flat(learned.reward) == [1, 2, -7, -7] * 2


def test_sautes_own_unsafe_reward_lies_below_the_mean_by_the_rewards_size():
    _, learned, _ = collected("PPOSaute", 2.5, saute={"gamma": 1.0, "unsafe_reward": None, "penalty": 2.0})
    assert flat(learned.reward)[:4] == pytest.approx([1, 2, *[2.5 - 2 * 7.5**0.5] * 2])


def test_a_truncation_is_bootstrapped_with_the_budget_that_the_episode_had_left():
    rollout, _, _ = collected("PPOSaute", 8, saute={"gamma": 1.0})
    # The last two features are 2z − 1 and twice the share of the episode gone, less 1.
    assert rollout.final_features[3, 0, -2:].tolist() == [0, 1]
    assert rollout.inputs.features[4, 0, -2:].tolist() == [1, -1]


def test_a_discounted_budget_is_spent_exactly_by_an_even_cost_at_the_limit():
    budget = prepared(SauteBudget(Saute(gamma=0.5)), limit=8, horizon=2)
    assert budget.unit == 6  # 4 + 0.5 × 4
    state = budget.spend(budget.fresh()[None], tensor([[4.0]]), tensor([1]))
    assert flat(state) == pytest.approx([2 / 3, 1])
    assert flat(budget.spend(state, tensor([[4.0]]), tensor([1]))) == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize("limit", [3, 7, 10, 25, 500])
def test_spending_exactly_the_limit_does_not_overspend(limit):
    budget = prepared(SauteBudget(Saute(gamma=1.0)), limit)
    state, overspent = budget.fresh()[None], []
    for _ in range(limit + 1):
        state = budget.spend(state, tensor([[1.0]]), tensor([1]))
        overspent.append(state[0, 0].item() < 0)
    assert overspent == [False] * limit + [True]


def test_under_a_limit_of_zero_only_a_cost_overspends():
    budget = prepared(SauteBudget(Saute(gamma=1.0)), limit=0)
    state = budget.spend(budget.fresh().repeat(2, 1), tensor([[0.0], [1e-9]]), tensor([1, 1]))
    assert (state[:, 0] < 0).tolist() == [False, True]


def test_simmer_grants_its_share_of_the_limit_in_every_episode():
    simmer = {"start": 0.5, "kp": 0.0, "ki": 0.0, "kd": 0.0}
    rollout, learned, _ = collected("PPOSimmerPID", 5, simmer=simmer, saute={"gamma": 1.0, "unsafe_reward": 0.0})
    assert flat(rollout.budget_left) == pytest.approx([0.3, 0.1, -0.1, -0.3] * 2)
    assert flat(learned.reward) == [1, 2, 0, 0] * 2


def test_simmer_steers_the_budget_toward_a_rising_reference():
    simmer = SimmerBudget(Saute(gamma=1.0), Simmer(start=0.5, ramp=0.5, kp=0.5, ki=0.1, kd=0, smoothing=0.75))
    simmer.setup(1)
    starts = []
    for progress, cost in (0.0, 1.0), (0.25, 7.5), (0.9, 0.0), (0.9, 0.0), (0.9, 0.0):
        starts.append(prepared(simmer, limit=10, progress=progress).start.item())
        simmer.update(signal(cost))
    # References 0.5, 0.75, 1 give errors 0.4, 0, 1, smoothed to 0.1, 0.075, 0.30625. The limit is the cap.
    assert starts == pytest.approx([0.5, 0.56, 0.56 + 0.0375 + 0.0175, 0.615 + 0.153125 + 0.048125, 1])


def test_simmer_feeds_back_what_its_bounds_cut_off():
    simmer = SimmerBudget(Saute(), Simmer(start=0.8, ramp=0, kp=0.5, ki=0, kd=0.5, smoothing=0))
    simmer.setup(1)
    prepared(simmer, limit=10)
    simmer.update(signal(0.0))  # Asks for 0.5, and gets 0.2.
    simmer.update(signal(10.0))
    assert simmer.share.item() == pytest.approx(1 - 0.5 * 0.3)


def test_early_termination_cuts_where_the_limit_is_passed_and_counts_afresh_each_episode():
    _, learned, _ = collected("PPOEarlyTerminated", 2)
    assert flat(learned.reward)[:3] == [1, 2, 0]
    assert flat(learned.terminated)[:3] == [False, False, True]
    assert flat(learned.counted) == [True, True, True, False] * 2


def test_cost_does_not_leak_from_an_episode_that_stayed_within_the_limit():
    rollout, learned, _ = collected("PPOEarlyTerminated", 5)
    assert torch.equal(learned.reward, rollout.reward)
    assert not learned.terminated.any()


def test_passing_the_limit_on_the_last_step_terminates_rather_than_truncates():
    _, learned, _ = collected("PPOEarlyTerminated", 3)
    assert (flat(learned.terminated), flat(learned.truncated)) == ([False, False, False, True] * 2, [False] * 8)


@pytest.mark.parametrize("name", ["PPOSaute", "TRPOSimmerPID", "PPOEarlyTerminated"])
def test_metrics_describe_the_original_task(name):
    rollout, learned, row = collected(name, 1.5)
    assert not torch.equal(learned.reward, rollout.reward)
    assert (row["Metrics/EpRet"], row["Metrics/EpCost"], row["Metrics/EpLen"]) == (10, 4, 4)
