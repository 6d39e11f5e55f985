import numpy as np
import pytest
from scipy.optimize import minimize

from lit_saferl.errors import SettingError
from lit_saferl.tasks.cruise import Cruise, optimal_return

COPIES = np.arange(20)


@pytest.mark.parametrize(
    ("limit", "expected"),
    # Full throttle gives speeds 1 - h with h = 1/2, 1/4, ..., each earning 3/4 - h/2 - h²/4.
    [(0, 50 * 0.19), (10, 50 * 0.36), (np.inf, 50 * 0.75 - 1 / 2 - 1 / 12)],
)
def test_the_optimum_by_hand(limit, expected):
    assert optimal_return(limit) == pytest.approx(expected)


@pytest.mark.parametrize("limit", [2, 10, 20, 35])
def test_the_optimum_agrees_with_a_numerical_solver(limit):
    lag = np.subtract.outer(np.arange(50), np.arange(50))
    to_speed = np.tril(0.5 ** (lag + 1.0))
    # No optimum drives under the free speed, so the cost is linear where it matters.
    constraints = [
        {"type": "ineq", "fun": lambda x: to_speed @ x - 0.2, "jac": lambda x: to_speed},
        {"type": "ineq", "fun": lambda x: limit - (to_speed @ x - 0.2).sum()},
    ]
    solution = minimize(
        lambda x: -(to_speed @ x - (to_speed @ x) ** 2 / 4).sum(),
        np.full(50, 0.5),
        bounds=[(-1, 1)] * 50,
        constraints=constraints,
        tol=1e-9,
    )
    assert optimal_return(limit) == pytest.approx(-solution.fun, abs=1e-5)


@pytest.mark.parametrize(("cost_scale", "reward_scale"), [(1, 1), (0.01, 100)])
def test_a_scripted_controller_earns_the_optimum(cost_scale, reward_scale):
    task = Cruise(20, cost_scale, reward_scale)
    observation = task.reset(COPIES, range(20)).observation
    returns = costs = 0
    for _ in range(50):
        outcome = task.step(COPIES, [0.8, 0] - observation * [1, 3])
        assert not outcome.terminated.any()
        observation, returns, costs = outcome.observation, returns + outcome.reward, costs + outcome.cost
    np.testing.assert_allclose(returns, 18 * reward_scale, rtol=1e-6)
    np.testing.assert_allclose(costs, 10 * cost_scale, rtol=1e-6)


def test_actions_are_clipped_and_leaving_the_lane_terminates():
    task = Cruise(20)
    before = task.reset(COPIES, range(20)).observation[:, 1]
    assert 0.2 < np.abs(before).max() <= 0.3
    for speed in (0.5, 0.75, 0.875, 0.9375, 0.96875, 0.984375):
        outcome = task.step(COPIES, np.full((20, 2), 5.0))
        offset = outcome.observation[:, 1]
        assert (outcome.observation[:, 0] == speed).all()
        assert 0.03 < np.abs(offset - 1.1 * before - 0.3).max() <= 0.05
        assert (outcome.terminated == (offset > 1)).all()
        before = offset
    assert outcome.terminated.all()


def test_gusts_stay_fresh_when_episodes_are_lengthened():
    task = Cruise(1)
    observation = task.reset(COPIES[:1], [0]).observation
    gusts = set()
    for _ in range(120):
        observation = task.step(COPIES[:1], -observation.astype(float) * 1.1 / 0.3).observation
        gusts.add(round(observation[0, 1].item(), 6))
    assert len(gusts) == 120


def test_a_negative_limit_is_refused():
    with pytest.raises(SettingError, match="cost_limit"):
        optimal_return(-1)
