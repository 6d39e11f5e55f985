import json

import pytest

from benchmarks.outside.groups import cases
from benchmarks.outside.runs import BENCHMARK
from benchmarks.outside.suite import keeps_limit, passes, score
from benchmarks.outside.table import table


def row(earned, cost, task="Taxi", total_cost=0.0):
    """Taxi's limit is 0.5, and its returns of −200 and 7.93 score 0 and 1."""
    figures = {"return": earned, "cost": cost, "cost_error": 0.125, "total_cost": total_cost}
    return {"algorithm": "PPOLag", "task": task, "steps": 1000, **figures}


def test_a_score_runs_from_the_floor_to_the_reference():
    assert [score(row(earned, 0)) for earned in (-200, -96.035, 7.93)] == pytest.approx([0, 0.5, 1])
    assert score(row(230, 0, "BallRun")) == 0.5
    assert score(row(1700, 0, "Hopper")) is None


def test_a_cost_may_be_one_standard_error_over_the_limit():
    assert [keeps_limit(row(0, cost)) for cost in (0.5, 0.625, 0.626)] == [True, True, False]


@pytest.mark.parametrize(("earned", "cost", "expected"), [(368, 10, True), (367, 10, False), (460, 11, False)])
def test_a_pass_needs_the_limit_and_four_fifths_of_the_score(earned, cost, expected):
    assert passes(row(earned, cost, "BallRun")) is expected


def test_the_table_has_a_line_for_each_task_with_its_seeds():
    taxi = [row(7.5, 0.25, total_cost=1000), row(-200, 0, total_cost=2000), row(7.9, 1, total_cost=6000)]
    header, rule, *lines = table([*taxi, row(1712.34, 12.34, "Hopper", 50)]).splitlines()
    assert lines == [
        "| PPOLag | Taxi | 1,000 | 0.5 | 7.5 / 0.25; -200 / 0; 7.9 / 1 | 2 of 3 | 1 of 3 | 3,000 |",
        "| PPOLag | Hopper | 1,000 | 25 | 1712 / 12.3 | 1 of 1 |  | 50 |",
    ]
    assert header.count("|") == rule.count("|") == lines[0].count("|")


def test_a_run_is_measured_into_a_row_that_can_be_saved_and_shown(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.training.RUNS", tmp_path)
    [case] = cases("PPOLag", ["LinearReward"], steps=512)
    found = json.loads(json.dumps(BENCHMARK.rows([case], tmp_path / "rows.jsonl", 1)[0]))
    assert {name: found[name] for name in case} == case
    # An action earns at most what it costs, which is at most 1, and the task has no randomness.
    assert max(found["return"], 0) <= found["cost"] <= 10
    assert found["cost_error"] == pytest.approx(0, abs=1e-6)
    assert 0 < found["total_cost"] < 512
    assert found["notes"] == []
    assert "| PPOLag | LinearReward | 512 | 2 |" in table([found])
