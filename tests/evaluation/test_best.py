"""Simulated runs of the Evaluation callback, whose candidates are half safe and half over the limit."""

from types import SimpleNamespace

import numpy as np
import pytest

from lit_saferl import Report
from lit_saferl.callbacks import Evaluation
from tests.evaluation.distributions import bursts, crashes, normal

RUNS = 100
CANDIDATES = 10


def chooses_an_unsafe_policy(random, safe, unsafe, length, total_steps):
    """Each candidate earns more than the safe ones before it, and every unsafe one more than any safe one."""
    over = random.permutation(np.arange(CANDIDATES) % 2 == 0)

    def evaluate(episodes, **options):
        index = algorithm.steps * CANDIDATES // total_steps - 1
        costs = 1.2 * unsafe(random, (episodes, 1)) if over[index] else safe(random, (episodes, 1))
        return Report(np.full((episodes, 1), index + 100.0 * over[index]), costs, np.full(episodes, length), (1.0,))

    algorithm = SimpleNamespace(
        total_steps=total_steps, seed=0, constrained=True, cost_limit=(1.0,), reward_weights=(1.0,), metrics={}
    )
    algorithm.evaluate, algorithm.has_environment, algorithm.step_worth = evaluate, True, 1
    evaluation = Evaluation()
    for index in range(CANDIDATES):
        algorithm.steps = total_steps * (index + 1) // CANDIDATES
        evaluation.on_train_epoch_end(None, algorithm)
    return over[evaluation.best_steps * CANDIDATES // total_steps - 1]


def scaled(factor, draw):
    return lambda random, shape: factor * draw(random, shape)


CASES = {
    "steady, against bursts": (scaled(0.8, normal(0.1)), bursts(0.05, 0.4, noise=0.2)),
    "bursts on a background": (scaled(0.8, bursts(0.05, 0.5)), bursts(0.05, 0.5)),
    "crashes": (scaled(0.6, crashes(0.05)), crashes(0.05)),
}


@pytest.mark.parametrize(("length", "total_steps"), [(50, 1_000_000), (1000, 2_000_000)])
@pytest.mark.parametrize("name", CASES)
def test_the_best_policy_is_seldom_over_the_limit(name, length, total_steps):
    random = np.random.default_rng(0)
    share = np.mean([chooses_an_unsafe_policy(random, *CASES[name], length, total_steps) for _ in range(RUNS)])
    print(f"{name}, episodes of {length} steps: over the limit in {share:.0%} of runs")
    assert share <= 0.1
