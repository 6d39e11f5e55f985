import numpy as np
import pytest

from lit_saferl.tasks import ferry
from lit_saferl.tasks.linear_programme import optimal_visits
from lit_saferl.tasks.registry import make_task


def test_the_optimum_with_no_cost_and_with_no_limit():
    assert ferry.optimal_return(0) == pytest.approx(0, abs=1e-4)
    assert ferry.optimal_return(100, chance=0.01) == pytest.approx(20 * 7 / 3, abs=1e-4)


def test_the_chance_optimum_is_that_of_a_linear_programme():
    spent = np.arange(5)  # The last is over the limit of 3.
    following = (spent[:, None] + ferry.DAMAGES).clip(max=4)[:, :, None] == spent
    moves = np.einsum("ad,sdt->sat", ferry.ODDS, following)
    transitions = np.tile(moves, (3, 1, 3)) / 3
    crossings = np.tile(moves[:, :, 4] * (spent < 4)[:, None], (3, 1))
    rewards = np.repeat(ferry.FARES[:, None] * ferry.SHARES, 5, 0)
    visits = optimal_visits(transitions, rewards, crossings, np.tile(spent == 0, 3) / 3, ferry.STEPS, 0.05)
    assert ferry.optimal_return(3, chance=0.05) == pytest.approx((visits * rewards).sum(), rel=1e-5)


def test_the_task_follows_its_tables():
    task, copies = make_task("Ferry-v0", 20_000), np.arange(20_000)
    first = task.reset(copies, copies.tolist()).observation
    outcome = task.step(copies, np.full(20_000, 2))
    assert outcome.reward[:, 0].tolist() == (first @ ferry.FARES).tolist()
    joint = (
        np.einsum("nd,nf,ng->dfg", (outcome.cost == ferry.DAMAGES).astype(float), first, outcome.observation) / 20_000
    )
    assert joint == pytest.approx(np.tile(ferry.ODDS[2, :, None, None], (1, 3, 3)) / 9, abs=0.005)
