import json

import pytest

from benchmarks.page import sections
from benchmarks.scoreboard import __main__ as scoreboard
from benchmarks.scoreboard import runs
from benchmarks.scoreboard.cells import CELLS, Cell
from benchmarks.scoreboard.judging import Result, shortfalls

HOPPER = Cell("PPOLag", "Hopper", 2, (961.92, 13.96), 900)


def row(earned, cost, best_cost=0.0, steps=1000):
    return {"steps": steps, "last": {"return": earned, "cost": cost}, "best": {"return": earned, "cost": best_cost}}


def test_a_cell_is_judged_by_the_mean_of_its_seeds():
    assert shortfalls([Result(HOPPER, [row(1600, 30), row(1700, 20)])]) == []


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([row(1700, 1)], ["PPOLag:Hopper (1)"]),
        ([row(1700, 1, best_cost=26)] * 2, ["over the limit at `best`"]),
        ([row(1700, 1, steps=8_000_001)] * 2, ["more than 8,000,000 steps"]),
        ([row(1000, 1)] * 2, ["under 95% of an earlier release's 1723", "1650 on Hopper"]),
        ([row(1700, 25.1)] * 2, ["over the limit at `last`", "return of 900 within", "1650 on Hopper"]),
    ],
)
def test_each_missed_target_is_named(rows, expected):
    found = shortfalls([Result(HOPPER, rows)])
    assert [words in line for words, line in zip(expected, found, strict=True)] == [True] * len(expected)


def test_a_run_is_made_once_and_reaches_the_page_and_a_figure(tmp_path, monkeypatch):
    cell = Cell("PPOLag", "Hopper", 1, (961.92, 13.96))
    brief = {"total_steps": 8192, "max_episode_steps": 16, "evaluation.max_episodes": 5}
    monkeypatch.setattr(scoreboard, "CELLS", (cell,))
    monkeypatch.setattr(scoreboard, "settings", lambda case: runs.settings(case) | brief)
    rows = tmp_path / "rows.jsonl"
    arguments = ["Hopper", f"--runs={tmp_path}", f"--output={rows}", f"--images={tmp_path}/images", "--jobs=1"]
    assert [scoreboard.main(arguments), scoreboard.main(arguments)] == [1, 1]  # So short a run misses Hopper's goal.

    [kept] = map(json.loads, rows.read_text().splitlines())
    assert len(list(tmp_path.glob("*/report.json"))) == 1
    assert (kept["steps"], kept["last"]["episodes"], kept["best"]["episodes"]) == (8192, 100, 100)
    assert f"| PPOLag | Hopper | 1 | {kept['last']['return']:.1f} / " in sections.scoreboard([kept])
    assert (tmp_path / "images" / "scoreboard-ppolag.png").stat().st_size > 5000


def test_a_changed_setting_outdates_a_row(tmp_path, monkeypatch):
    before = runs.case_of(CELLS[0], 0)
    monkeypatch.setattr("lit_saferl.tasks.presets.FOLDER", tmp_path)
    assert runs.case_of(CELLS[0], 0)["digest"] != before["digest"]


def test_a_preset_edited_during_a_sweep_is_not_run_under_its_former_name(tmp_path, monkeypatch):
    case = runs.case_of(CELLS[0], 0)
    monkeypatch.setattr("lit_saferl.tasks.presets.FOLDER", tmp_path)
    with pytest.raises(RuntimeError, match="preset of PPOLag:HalfCheetah changed"):
        runs.settings(case)


def test_an_unknown_cell_is_refused(capsys):
    with pytest.raises(SystemExit):
        scoreboard.main(["PPOLag:Hoper"])
    assert "PPOLag:Hopper" in capsys.readouterr().err
