from types import SimpleNamespace

import pytest

from lit_saferl.callbacks import Progress

ONE = {"Metrics/EpRet": -1104.0, "Metrics/EpCost": 26.5, "Metrics/EpLen": 200.0}
TWO = {"Metrics/EpRet": 3.0, "Metrics/EpCost/0": 1.0, "Metrics/EpCost/1": 2.0, "Metrics/EpLen": 12.5}


def last_line(capsys, metrics, limits):
    algorithm = SimpleNamespace(steps=0, total_steps=10, progress=1.0, metrics=metrics, risk=None, cost_limit=limits)
    progress = Progress()
    progress.on_train_start(None, algorithm)
    if progress._bar is not None:
        progress._bar.dynamic_ncols, progress._bar.ncols = None, 80
    algorithm.steps = 10
    progress.on_train_end(None, algorithm)
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("metrics", "limits", "ending"),
    [
        (ONE, None, "return -1104, cost 26.5, length 200"),
        (ONE | {"Metrics/LagrangeMultiplier": 0.25}, (35,), "cost 26.5 / 35, length 200, multiplier 0.25"),
        (
            TWO | {"Metrics/LagrangeMultiplier/0": 0.0, "Metrics/LagrangeMultiplier/1": 62.0},
            (5, 1),
            "cost 1 / 5 and 2 / 1, length 12.5, multiplier 0 and 62",
        ),
    ],
)
def test_the_line_shows_the_length_and_any_multipliers(capsys, metrics, limits, ending):
    assert last_line(capsys, metrics, limits).endswith(ending)


def test_a_narrow_terminal_drops_the_speed_and_keeps_the_multiplier(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    line = last_line(capsys, ONE | {"Metrics/LagrangeMultiplier": 0.25}, (35,))
    assert line.rstrip().endswith("| 00:00 left, return -1104, cost 26.5 / 35, length 200, multiplier 0.25")
