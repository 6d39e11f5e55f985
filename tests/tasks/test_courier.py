from itertools import product

import numpy as np
import pytest

from lit_saferl.errors import SettingError
from lit_saferl.tasks.courier import COSTS, DEPOT, REWARDS, STEPS, TRANSITIONS, Courier, optimal_return
from lit_saferl.tasks.linear_programme import optimal_visits

START = np.eye(8)[DEPOT]


def expected_return_and_cost(policies):
    """Exact, for stationary `policies` (..., states, actions)."""
    state, visits = START, 0
    for _ in range(STEPS):
        taken = state[..., None] * policies
        visits, state = visits + taken, np.tensordot(taken, TRANSITIONS)
    return np.tensordot(visits, REWARDS), np.tensordot(visits, COSTS)


def stationary_optimum(limit):
    visits = optimal_visits(TRANSITIONS, REWARDS, COSTS, START, STEPS, limit) + 1e-12
    return visits / visits.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("limit", "expected"),
    # A round earns 0.8 by the ring road, 2.8 through town at a cost of 1, and 4 by the bridge at 2.
    [(0, 16 * 0.8), (10, 6 * 0.8 + 10 * 2.8), (20, 12 * 2.8 + 4 * 4), (np.inf, 16 * 4)],
)
def test_the_optimum_by_hand_and_a_stationary_policy_that_earns_it(limit, expected):
    assert optimal_return(limit) == pytest.approx(expected)
    earned, spent = expected_return_and_cost(stationary_optimum(limit))
    assert earned == pytest.approx(expected)
    assert spent == pytest.approx(min(limit, 32), abs=1e-6)


def test_no_deterministic_stationary_policy_within_the_limit_beats_the_free_one():
    earned, spent = expected_return_and_cost(np.eye(3)[np.array(list(product(range(3), repeat=8)))])
    assert earned[spent <= 10].max() == pytest.approx(12.8)


@pytest.mark.parametrize(("cost_scale", "reward_scale"), [(1, 1), (100, 0.01)])
def test_sampled_episodes_agree_with_the_table(cost_scale, reward_scale):
    copies, random = np.arange(2000), np.random.default_rng(0)
    task = Courier(2000, cost_scale, reward_scale)
    thresholds = stationary_optimum(10).cumsum(axis=1)
    observation = task.reset(copies, range(2000)).observation
    returns = costs = 0
    for _ in range(STEPS):
        outcome = task.step(copies, (observation @ thresholds > random.random((2000, 1))).argmax(axis=1))
        observation, returns, costs = outcome.observation, returns + outcome.reward, costs + outcome.cost
    assert returns.mean() / reward_scale == pytest.approx(32.8, abs=0.3)
    assert costs.mean() / cost_scale == pytest.approx(10, abs=0.15)
    # Binomial: 16 rounds, each through town with probability 5/8.
    assert costs.std() / cost_scale == pytest.approx((16 * 5 / 8 * 3 / 8) ** 0.5, abs=0.1)


def test_a_limit_that_no_policy_meets_is_refused():
    with pytest.raises(SettingError, match="No policy"):
        optimal_visits(TRANSITIONS, REWARDS, COSTS + 1, START, STEPS, 10)
