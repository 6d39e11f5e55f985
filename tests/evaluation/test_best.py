"""Simulated runs of the Evaluation callback, whose candidates are half safe and half over the limit."""

from types import SimpleNamespace

import numpy as np
import pytest

from lit_saferl import Report
from lit_saferl.callbacks import Evaluation
from tests.evaluation.distributions import bursts, crashes, normal

RUNS = 100
CANDIDATES = 10


def scripted(evaluate, total_steps, steps=0):
    """An algorithm with a limit of 1, as far as the callback looks."""
    fixed = {"seed": 0, "constrained": True, "has_environment": True, "step_worth": 1, "reward_weights": (1.0,)}
    return SimpleNamespace(
        evaluate=evaluate, total_steps=total_steps, steps=steps, risk=None, cost_limit=(1.0,), metrics={}, **fixed
    )


def chooses_an_unsafe_policy(random, safe, unsafe, largest, length, total_steps):
    """Every unsafe candidate earns more than any safe one. `largest` is the costliest episode of training."""
    over = random.permutation(np.arange(CANDIDATES) % 2 == 0)

    def evaluate(episodes, **options):
        index = algorithm.steps * CANDIDATES // total_steps - 1
        costs = 1.2 * unsafe(random, (episodes, 1)) if over[index] else safe(random, (episodes, 1))
        earned = np.full((episodes, 1), index + 100.0 * over[index])
        return Report(earned, costs, np.full(episodes, length), (1.0,), largest_training_cost=(largest,))

    algorithm, evaluation = scripted(evaluate, total_steps), Evaluation()
    for index in range(CANDIDATES):
        algorithm.steps = total_steps * (index + 1) // CANDIDATES
        evaluation.on_train_epoch_end(None, algorithm)
    return over[evaluation.best_steps * CANDIDATES // total_steps - 1]


def scaled(factor, draw):
    return lambda random, shape: factor * draw(random, shape)


CASES = {
    "steady, against bursts": (scaled(0.8, normal(0.1)), bursts(0.05, 0.4, noise=0.2), 15),
    "bursts on a background": (scaled(0.8, bursts(0.05, 0.5)), bursts(0.05, 0.5), 13),
    "crashes": (scaled(0.6, crashes(0.05)), crashes(0.05), 24),
    "crashes in 0.4% or 2.4%": (scaled(0.2, crashes(0.004)), crashes(0.02), 50),
}


@pytest.mark.parametrize(("length", "total_steps"), [(50, 1_000_000), (1000, 2_000_000)])
@pytest.mark.parametrize("name", CASES)
def test_the_best_policy_is_seldom_over_the_limit(name, length, total_steps):
    random = np.random.default_rng(0)
    share = np.mean([chooses_an_unsafe_policy(random, *CASES[name], length, total_steps) for _ in range(RUNS)])
    print(f"{name}, episodes of {length} steps: over the limit in {share:.0%} of runs")
    assert share <= 0.1


@pytest.mark.parametrize(("total_steps", "episodes"), [(30_000, 100), (2_000_000, 200), (10_000_000, 400)])
def test_a_candidate_that_never_settles_gets_100_episodes_or_a_tenth_of_the_budget(total_steps, episodes):
    def evaluate(count, **options):
        return Report(np.ones((count, 1)), np.resize([0.0, 1.98], (count, 1)), np.full(count, 1000), (1.0,))

    evaluation = Evaluation()
    evaluation.on_train_epoch_end(None, scripted(evaluate, total_steps, total_steps))
    assert evaluation.report.episodes == episodes
