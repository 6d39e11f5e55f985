"""The short form of benchmarks/small_task.py: a share of its steps, one seed, and costs a hundred times larger."""

import pytest

from benchmarks.small_task import BENCHMARK
from lit_saferl.config.catalog import ALGORITHMS

# family: (the steps of a constrained algorithm, of an unconstrained one)
STEPS = {"on-policy": (60_000, 20_000), "off-policy": (15_000, 5_000), "model-based": (2_400, 1_400)}
# These can still be overshooting the limit at that share, by how much depending on the processor's rounding.
SLOW_TO_SETTLE = dict.fromkeys(["CCEPETS", "RCEPETS", "CAPPETS", "SafeLOOP"], 4_000)
SLOW_TO_SETTLE |= dict.fromkeys(["OnCRPO", "PPOEarlyTerminated"], 150_000)
SLOW_TO_SETTLE |= {"TRPOEarlyTerminated": 300_000}  # At half of this, about one seed in six is still over.
SLOW_TO_SETTLE |= dict.fromkeys(["TD3Lag", "TD3PID"], 30_000)
LEAST_GAIN = {"on-policy": 0.85, "off-policy": 0.8, "model-based": 0.75}


@pytest.mark.parametrize("name", [name for name, entry in ALGORITHMS.items() if entry.family in STEPS])
def test_only_constrained_algorithms_stay_near_the_limit(name, monkeypatch):
    monkeypatch.setattr("benchmarks.small_task.PLANNED_EPISODES", 15)
    constrained = ALGORITHMS[name].constraints != "none"
    steps = SLOW_TO_SETTLE.get(name) or STEPS[ALGORITHMS[name].family][not constrained]
    quicker = {"num_envs": 10} if ALGORITHMS[name].family == "on-policy" else {}  # A rollout holds as many steps.
    row = BENCHMARK.measure({"algorithm": name, "variant": "cost x100", "seed": 0, "steps": steps}, **quicker)
    print(row)
    if constrained:
        assert row["cost"] <= 1.05
        assert row["gain"] >= LEAST_GAIN[ALGORITHMS[name].family]
    else:
        # Each update rule with its constraint switched off is one of these, or moves as fast.
        assert row["cost"] >= 2
