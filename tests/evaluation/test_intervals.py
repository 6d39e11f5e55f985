import math

import numpy as np
import pytest

from lit_saferl.evaluation.intervals import betting_upper_bound, betting_wealth, clopper_pearson, estimate_mean


def test_a_symmetric_sample_gets_students_interval():
    # The standard error is sqrt(2.5 / 5), and t with 4 degrees of freedom is 2.776.
    assert estimate_mean(np.array([1.0, 2, 3, 4, 5])) == pytest.approx((3, 3 - 1.9632, 3 + 1.9632), abs=1e-3)


def test_skew_widens_only_the_side_of_the_long_tail():
    # The standard error is 1, t is 3.182, and the skewness 1.155 adds 1.155 * (2 * 3.182**2 + 1) / 12 = 2.045.
    assert estimate_mean(np.array([0.0, 0, 0, 4])) == pytest.approx((1, 1 - 3.182, 1 + 5.227), abs=2e-3)


def test_clopper_pearson_for_two_trials():
    # The ends solve p² = 0.025 and (1 - p)² = 0.025 at the extremes, and the same with 0.975 for one event.
    low, high = clopper_pearson(np.array([0, 1, 2]), 2)
    assert low == pytest.approx([0, 0.0126, 0.1581], abs=1e-4)
    assert high == pytest.approx([0.8419, 0.9874, 1], abs=1e-4)


def test_the_wealth_of_the_bets():
    # The bets average 0.5 + 0.05 * 1.4909 = 0.5745, and their squares 0.5 + 0.05 * 0.5625 = 0.5281.
    assert math.exp(betting_wealth(np.array([0.0]), 1, 3)) == pytest.approx(1 + 0.5745 / 2, abs=1e-4)
    assert math.exp(betting_wealth(np.array([0.0, 2]), 1, 2)) == pytest.approx(1 - 0.5281, abs=1e-4)


def test_the_betting_bound_is_where_the_wealth_reaches_forty():
    # For one 0 under a ceiling of 1, 1 + 0.5745 m / (1 - m) = 40.
    assert betting_upper_bound(np.array([0.0]), 1) == pytest.approx(39 / 39.5745, abs=1e-4)
