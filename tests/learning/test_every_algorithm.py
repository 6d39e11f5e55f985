"""The short form of benchmarks/small_task.py: a third of its steps, one seed, and costs a hundred times larger."""

import pytest

from benchmarks.small_task import measure
from lit_saferl.catalog import ALGORITHMS


@pytest.mark.parametrize("name", ALGORITHMS)
def test_only_constrained_algorithms_stay_near_the_limit(name):
    constrained = ALGORITHMS[name].constraints != "none"
    row = measure({"algorithm": name, "variant": "cost x100", "seed": 0, "steps": 100_000 if constrained else 60_000})
    print(row)
    if constrained:
        assert row["cost"] <= 1.25
        assert row["gain"] >= 0.5
    else:
        # Each update rule with its constraint switched off is one of these, or moves as fast.
        assert row["cost"] >= 2
