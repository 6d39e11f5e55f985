"""The short form of benchmarks/risk.py. A policy that only keeps the mean limit breaks both of these."""

import pytest

from benchmarks.risk import BENCHMARK, case


@pytest.mark.parametrize(("name", "risk", "limit"), [("PPOLag", {"cvar": 0.1}, 10), ("CPO", {"chance": 0.05}, 0.05)])
def test_a_limit_on_bad_episodes_is_kept(name, risk, limit):
    row = BENCHMARK.measure(case(name, "Ferry", 5e5, risk), rollout={"size": 4096})
    assert row["measured"] <= 1.05 * limit
    assert row["of_optimum"] >= 0.8
