import itertools

import numpy as np
import pytest
from scipy import sparse

from lit_saferl.functional import tabular


def crossing(visits=1e9, horizon=3):
    """From the bank, action 0 waits and action 1 steps on the ice. There, 0 walks on for a reward of 1 at a cost of 2,
    and 1 runs for 1.5 at a cost of 6. Both end the episode.
    """
    return tabular.Table(
        moves=sparse.csr_array(np.array([[1.0, 0], [0, 1], [0, 0], [0, 0]])),
        gains=np.array([[0, 0], [0, 0], [1, 2], [1.5, 6]]),
        visits=np.broadcast_to(visits, (2, 2)),
        allowed=np.ones((2, 2), bool),
        start=np.array([1.0, 0]),
        horizon=horizon,
    )


def test_a_policys_totals_and_occupancy_follow_it_to_the_time_limit():
    plan = tabular.evaluated(crossing()._replace(offset=np.array([0, 0.25])), np.array([[0.5, 0.5], [1, 0]]))
    assert plan.occupancy.tolist() == [1 + 0.5 + 0.25, 0.5 + 0.25]
    assert plan.totals.tolist() == [0.75, 1.5 + 0.25]


@pytest.mark.parametrize(("aim", "earned", "price"), [(1, 0.5, 0.5), (4, 1.25, 0.125), (7, 1.5, 0)])
def test_the_frontier_holds_the_best_mixture(aim, earned, price):
    plans = tabular.frontier(crossing(), np.array([aim]))
    shares, prices = tabular.priced_shares(plans, np.array([aim]))
    assert (shares @ [each.totals[0] for each in plans], prices.item()) == pytest.approx((earned, price))


@pytest.mark.parametrize(("shares", "costs"), [(tabular.PRICE_SHARES, [0, 6.2, 8]), ((1.0,), [0, 8])])
def test_a_lower_price_finds_a_plan_that_doubt_hides_at_the_full_one(monkeypatch, shares, costs):
    """Idling and the first plan set a price of 0.25. The third action gains 0.15 there, and doubt takes 0.3 off it."""
    monkeypatch.setattr(tabular, "PRICE_SHARES", shares)
    gains, visits = np.array([[0, 0], [2, 8], [1.7, 6.2], [0, 40]]), np.array([[1e9, 10, 10, 10]])
    table = tabular.Table(sparse.csr_array((4, 1)), gains, visits, np.ones((1, 4), bool), np.ones(1), horizon=1)
    assert sorted(each.totals[1] for each in tabular.frontier(table, np.ones(1))) == costs


def test_the_safest_plan_is_a_member_even_without_a_share():
    plans = tabular.frontier(crossing(), np.array([4.0]))
    assert sorted(each.totals[1] for each in tabular.members(plans, np.array([4.0]))) == [0, 2, 6]


def test_a_single_policy_blends_the_plans_and_keeps_the_aim():
    table, aim = crossing(), np.array([1.0])
    earned, cost = tabular.best_single(table, tabular.frontier(table, aim), aim).totals
    assert 0.45 < earned == cost / 2 <= 0.5


def test_a_limit_out_of_reach_gets_the_cheapest_plan():
    table, aim = crossing()._replace(offset=np.array([0, 3.0])), np.array([1.0])
    assert tabular.best_single(table, tabular.frontier(table, aim), aim).totals.tolist() == [0, 3]


def test_a_cost_far_beyond_the_solvers_range_is_avoided():
    table, aim = crossing()._replace(gains=np.array([[0, 0], [0, 0], [1, 0.5], [1.5, 1e30]])), np.array([1.0])
    assert tabular.best_single(table, tabular.frontier(table, aim), aim).totals.tolist() == [1, 0.5]


def test_an_action_that_was_hardly_tried_is_doubted_by_a_plan_and_sought_by_curiosity():
    table = crossing(np.array([[1000, 1000], [1000, 0.3]]))  # Running is then worth half of 1.5, plus half of 0.
    assert tabular.greedy(table, table.gains[:, 0]).argmax(1).tolist() == [1, 0]
    assert tabular.curious(table).argmax(1).tolist() == [1, 1]
    assert tabular.curious(table._replace(allowed=np.array([[True, True], [True, False]])))[1].tolist() == [1, 0]


def test_hope_tries_what_may_be_worth_its_price():
    table = crossing(np.array([[1000, 1000], [1000, 0]]))
    table = table._replace(gains=table.gains * [[1], [1], [1], [0]])
    assert tabular.greedy(table, table.gains @ [1, -1])[1].tolist() == [1, 0]
    assert tabular.hopeful(table, np.ones(1))[1].tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_under_two_limits_it_comes_near_the_best_mixture_of_all_deterministic_policies(seed):
    random, aim = np.random.default_rng(seed), np.ones(2)
    moves, gains = 0.9 * random.dirichlet(np.ones(4), 12), random.random((12, 3)) * [1, 0.25, 0.25]
    table = tabular.Table(
        sparse.csr_array(moves), gains, np.full((4, 3), 1e9), np.ones((4, 3), bool), np.full(4, 0.25), 40
    )
    every = [tabular.evaluated(table, np.eye(3)[list(each)]) for each in itertools.product(range(3), repeat=4)]
    best, found = (
        tabular.priced_shares(plans, aim)[0] @ [each.totals for each in plans]
        for plans in (every, tabular.frontier(table, aim))
    )
    assert found == pytest.approx(best, rel=1e-3)
