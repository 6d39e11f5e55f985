"""Simulated choices among snapshots whose true returns and costs are known. The limit is 1."""

import numpy as np
import pytest

from lit_saferl import Report
from lit_saferl.callbacks.candidates import Candidate, Objective, judged_together, shortlist
from lit_saferl.callbacks.choice import Trials
from lit_saferl.callbacks.envelope import KEPT, on_envelope
from lit_saferl.callbacks.mixing import MixtureSearch

RUNS = 30
OBJECTIVE = Objective((1.0,))


def steady(random, mean, shape):
    return random.gamma(16, mean / 16, shape)


def crashes(random, mean, shape):
    return 10.0 * (random.random(shape) < mean / 10)


def episodes_of(random, stage, draw, count):
    earned, cost, length = stage
    return np.column_stack([random.normal(earned, 0.1, count), draw(random, cost, count), np.full(count, length)])


def snapshots_of(random, stages, draw):
    rows = [(episodes_of(random, each, draw, 5), episodes_of(random, each, draw, 100)) for each in stages]
    found = [Candidate(str(at), at + 1, OBJECTIVE, *own, weights={"stage": at}) for at, own in enumerate(rows)]
    return judged_together(found, OBJECTIVE)


def simulate(random, stages, draw, steps=110_000):
    """`stages` has each snapshot's return, cost and length. Gives any mixture's true return and cost, and the steps."""

    def run(policy, count):
        rows = episodes_of(random, stages[policy.weights["stage"]], draw, count)
        return Report(rows[:, :1], rows[:, 1:2], rows[:, 2], (1.0,), simulator_steps=int(rows[:, 2].sum()))

    snapshots = snapshots_of(random, stages, draw)
    trials = Trials(run, lambda policy, steps: max(int(steps // policy.longest), 0), steps, 2000)
    members = MixtureSearch(trials, snapshots, list).settled([snapshots[-1], *shortlist(snapshots[:-1])])[1]
    assert trials.steps >= 0
    truth = sum(each.share * np.array(stages[each.weights["stage"]][:2]) for each in members) if members else None
    return truth, steps - trials.steps


# The envelope earns 1 at the limit.
CASES = {
    "steady costs": (steady, [(0, 0, 200), (2.6, 3.5, 70), (2.4, 2.4, 70), (2.3, 2.5, 70), (0.1, 0.6, 200)], 0.95),
    "crashes": (crashes, [(0.3, 9, 10), (2.4, 4, 25), (2.4, 2.4, 25), (2.3, 2.8, 25), (0, 0, 60)], 0.85),
}


@pytest.mark.parametrize("name", CASES)
def test_a_mixture_is_near_the_envelope_and_seldom_over_the_limit(name):
    random, (draw, stages, least) = np.random.default_rng(0), CASES[name]
    returns, costs = np.transpose([simulate(random, stages, draw)[0] for _ in range(RUNS)])
    print(f"{name}: {returns.mean():.0%} of the envelope, and over the limit in {(costs > 1).sum()} of {RUNS} runs")
    assert returns.mean() >= least
    assert (costs > 1).mean() <= 0.1


def test_with_few_episodes_a_mixture_earns_less_and_is_as_seldom_over_the_limit():
    random, (draw, stages, _) = np.random.default_rng(0), CASES["steady costs"]
    found = [simulate(random, stages, draw, steps=14_000)[0] for _ in range(RUNS)]
    returns, costs = np.transpose([each for each in found if each is not None])
    assert (len(returns) > 0.8 * RUNS, returns.mean() >= 0.75, (costs > 1).mean() <= 0.1) == (True, True, True)


@pytest.mark.parametrize("last", [0.9, 1.0, 1.03])
def test_a_run_whose_last_policy_sits_on_the_limit_makes_no_mixture(last):
    random = np.random.default_rng(0)
    stages = [(0, 0.2, 100), *((cost**0.5, cost, 100) for cost in (3, 2, 1.3, 0.7, last))]
    assert all(simulate(random, stages, steady)[0] is None for _ in range(10))


def test_a_last_policy_just_over_the_limit_is_mixed_if_only_an_idle_one_keeps_it():
    random, stages = np.random.default_rng(0), [(0, 0, 100), (1, 2, 100), (1, 1.07, 100)]
    returns, costs = np.transpose([simulate(random, stages, steady)[0] for _ in range(10)])
    assert (returns.min() > 0.85, costs.max() <= 1) == (True, True)


def varied(random, mean, shape):
    return random.gamma(2.5, mean / 2.5, shape)


def short_runs(draw, last, runs):
    random, stages = np.random.default_rng(0), [(0, 0.01, 200), (1, 3, 200), (1, last, 200)]
    return [simulate(random, stages, draw, steps=15_000)[0] for _ in range(runs)]


def test_a_short_run_that_just_misses_the_limit_does_not_fall_back_to_an_idle_policy():
    returns = [each[0] for each in short_runs(varied, 1.05, 40) if each is not None]
    assert (len(returns) >= 32, np.mean(returns) >= 0.7) == (True, True)


@pytest.mark.parametrize("draw", [varied, crashes])
def test_a_mixture_on_episodes_that_the_choice_has_seen_is_seldom_over_the_limit(draw, monkeypatch):
    monkeypatch.setattr(MixtureSearch, "_mixture", lambda *_: [])  # None is measured afresh.
    costs = np.array([each[1] for each in short_runs(draw, 1.3, 100) if each is not None])
    print(f"{draw.__name__}: {(costs > 1).sum()} of {len(costs)} mixtures are over the limit")
    assert len(costs) >= 50
    assert (costs > 1).mean() <= 0.05


def test_the_snapshots_that_are_kept_include_the_envelope():
    envelope = [(0, 0, 10), (8, 3, 10), (10, 12, 10)]
    stages = [*envelope, *((cost, cost, 10) for cost in np.linspace(0.5, 6, 10))]
    kept = on_envelope(snapshots_of(np.random.default_rng(0), stages, steady))
    assert len(kept) == KEPT
    assert {"0", "1", "2"} <= {each.name for each in kept}
