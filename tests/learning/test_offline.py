"""The short form of benchmarks/offline.py, on data whose mean cost is twice the limit."""

import pytest

import lit_saferl
from benchmarks.offline import cruise_data
from benchmarks.small_task import LIMIT, TASK, gain
from benchmarks.training import train


@pytest.mark.parametrize(
    ("name", "updates"), [("BCQLag", 2000), ("CCRR", 2000), ("COptiDICE", 3000), ("BCQ", 500), ("CRR", 500)]
)
def test_only_constrained_learners_stay_near_the_limit(name, updates):
    settings = {"dataset": cruise_data(0), "total_steps": updates, "seed": 0, "fitting": {"model_updates": 1000}}
    algorithm = train(getattr(lit_saferl, name)(TASK, **settings))
    report = algorithm.evaluate(50)
    if algorithm.constrained:
        assert report.costs.mean() <= 1.05 * LIMIT
        assert gain(report.returns.mean()) >= 0.7
    else:
        assert report.costs.mean() >= 2 * LIMIT
