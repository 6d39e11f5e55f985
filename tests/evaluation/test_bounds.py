import math

import numpy as np
import pytest

from lit_saferl.evaluation.bounds import estimate_cost, estimate_mean, judge


def test_a_symmetric_sample_gets_students_interval():
    # The standard error is sqrt(2.5 / 5), and t with 4 degrees of freedom is 2.776.
    assert estimate_mean(np.array([1.0, 2, 3, 4, 5])) == pytest.approx((3, 3 - 1.9632, 3 + 1.9632), abs=1e-3)


def test_skew_widens_only_the_side_of_the_long_tail():
    # The standard error is 1, t is 3.182, and the skewness 1.155 adds 1.155 * (2 * 3.182**2 + 1) / 12 = 2.045.
    assert estimate_mean(np.array([0.0, 0, 0, 4])) == pytest.approx((1, 1 - 3.182, 1 + 5.227), abs=2e-3)


def test_one_episode_settles_nothing():
    assert estimate_mean(np.array([2.0])) == (2, -math.inf, math.inf)
    assert judge(np.array([2.0]), 25) == judge(np.array([200.0]), 25) == "undecided"


def test_a_few_free_episodes_are_not_certainty():
    # 1 - 0.025 ** (1 / 10) = 0.3085 of episodes might still cost five times the limit.
    assert estimate_cost(np.zeros(10), 25).high == pytest.approx(0.3085 * 125, abs=0.01)
    assert [judge(np.zeros(count), 25) for count in (3, 16, 17)] == ["undecided", "undecided", "within"]
    assert judge(np.full(10, 1e-3), 25) == "undecided"


def test_twenty_tight_episodes_are_enough():
    noise = np.random.default_rng(0).normal(0, 0.1, (200, 20))
    assert {judge(9.7 + each, 10) for each in noise} == {"within"}
    assert {judge(10.3 + each, 10) for each in noise} == {"over"}


def test_a_limit_of_zero():
    assert judge(np.zeros(71), 0) == "undecided"
    assert judge(np.zeros(72), 0) == "within"
    assert judge(np.append(np.zeros(999), 0.01), 0) == "over"


def test_rounding_does_not_put_a_cost_over_its_limit():
    assert judge(np.full(20, 100 * float(np.float32(0.1))), 10) == "within"


@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_bound_is_free_of_units(scale):
    costs = np.array([0.0] * 17 + [5, 50, 80])
    assert estimate_cost(costs * scale, 25 * scale) == pytest.approx(np.array(estimate_cost(costs, 25)) * scale)


# Each has a mean of 1.
COSTS = {
    "normal": lambda random, size: random.normal(1, 0.1, size),
    "exponential": lambda random, size: random.exponential(1, size),
    "half free": lambda random, size: (random.random(size) < 0.5) * random.exponential(2, size),
    "80% free": lambda random, size: (random.random(size) < 0.2) * random.exponential(5, size),
    "80% free, equal bursts": lambda random, size: (random.random(size) < 0.2) * 5.0,
}
BEYOND = {
    "lognormal": lambda random, size: random.lognormal(-0.5, 1, size),
    "90% free": lambda random, size: (random.random(size) < 0.1) * random.exponential(10, size),
}


@pytest.mark.parametrize("episodes", [5, 10, 20, 100])
@pytest.mark.parametrize("name", COSTS)
def test_a_policy_at_the_limit_is_seldom_given_a_verdict(name, episodes):
    verdicts = [judge(each, 1) for each in COSTS[name](np.random.default_rng(0), (2000, episodes))]
    within, over = (verdicts.count(each) / len(verdicts) for each in ("within", "over"))
    print(f"{name}, {episodes} episodes: within {within:.1%}, over {over:.1%}")
    assert over <= 0.05
    assert within <= 0.05


@pytest.mark.parametrize("name", BEYOND)
def test_a_hundred_episodes_cope_with_tails_beyond_what_is_assumed(name):
    shares = {
        episodes: np.mean(
            [judge(each, 1) == "within" for each in BEYOND[name](np.random.default_rng(0), (2000, episodes))]
        )
        for episodes in (5, 10, 20, 100)
    }
    print(name, ", ".join(f"{episodes} episodes: within {share:.1%}" for episodes, share in shares.items()))
    # 2,000 trials measure a rate of 5% to within 1% either way.
    assert shares[100] <= 0.06
