import json

import numpy as np
import pytest
import torch

import lit_saferl
from lit_saferl.cli import main
from lit_saferl.config.catalog import ALGORITHMS, LIMIT_RANGE
from lit_saferl.errors import CheckpointError, SettingError
from tests.algorithms.runs import fit, log_randomly, make, make_any, make_offline, weights

RANGE = {"cost_limit": 2.0, "limit_range": (1, 8), "max_episode_steps": 6}
STATE = np.float32([0.3, 0.1])


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return log_randomly("Cruise-v0", tmp_path_factory.mktemp("log") / "log.npz")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_is_taken_by_those_that_are_listed_and_refused_by_the_rest(name, log):
    if name not in LIMIT_RANGE:
        with pytest.raises(SettingError, match="These can: PPOLag"):
            make_any(name, "Cruise-v0", log, **RANGE)
        return
    rows = fit(algorithm := make_any(name, "Cruise-v0", log, **RANGE)).rows
    assert algorithm.policy.limit_range == (1, 8)
    assert "Metrics/LagrangeMultiplier/0" not in rows[-1]  # A plot would take it for a further constraint.


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"limit_range": (8, 1)}, "lowest limit and then the highest"),
        ({"limit_range": 8}, "lowest limit and then the highest"),
        ({"limit_range": (3, 8)}, "runs from 3 to 8"),
        ({"cost_limit": [2, 2]}, "one constraint"),
        ({"risk": {"chance": 0.1}}, "Drop it or risk"),
    ],
)
def test_a_wrong_range_is_refused(settings, words):
    with pytest.raises(SettingError, match=words):
        lit_saferl.PPOLag("Cruise-v0", **RANGE | settings)


def test_a_new_limit_acts_at_once_and_one_outside_the_range_is_refused():
    fit(algorithm := make("PPOLag", "Cruise-v0", **RANGE))
    policy, first = algorithm.policy, algorithm.policy.predict(STATE)
    policy.cost_limit = 7
    assert not np.array_equal(policy.predict(STATE), first)  # It needs neither a reset nor the cost.
    with pytest.raises(SettingError, match="runs from 1 to 8"):
        policy.cost_limit = 9
    at_seven = lit_saferl.evaluate(policy, "Cruise-v0", 3, max_episode_steps=6)
    policy.cost_limit = 2
    told = lit_saferl.evaluate(policy, "Cruise-v0", 3, max_episode_steps=6, cost_limit=7)
    assert (told.costs.tolist(), told.returns.tolist()) == (at_seven.costs.tolist(), at_seven.returns.tolist())
    assert (policy.cost_limit, told.across_limits) == ((2,), ())
    assert [each.cost_limit[0] for each in at_seven.across_limits] == [1, 1.5, 2.3, 3.5, 5.3, 8]


@pytest.mark.parametrize("name", ["PPOLag", "SACLag"])
def test_it_resumes_bit_for_bit_and_only_with_its_range(name, tmp_path):
    fit(whole := make(name, "Cruise-v0", total_steps=192, **RANGE))
    fit(make(name, "Cruise-v0", total_steps=192, **RANGE), save=tmp_path / "half.ckpt", max_epochs=3)
    fit(resumed := make(name, "Cruise-v0", total_steps=192, **RANGE), resume=tmp_path / "half.ckpt")
    assert torch.equal(weights(resumed), weights(whole))
    with pytest.raises(CheckpointError, match="limit_range"):
        lit_saferl.Algorithm.load_from_checkpoint(tmp_path / "half.ckpt", limit_range=(1, 9))


@pytest.mark.parametrize(("name", "suffix"), [("PPOLag", "pt2"), ("CAPS", "onnx")])
def test_the_report_the_plot_the_test_and_the_file_all_take_the_limit(name, suffix, log, tmp_path):
    run = lit_saferl.fit(make_any(name, "Cruise-v0", log, **RANGE), tmp_path / "run", report={"episodes": 3})
    assert "Across limit_range" in str(run.report)
    [panel] = [each for each in lit_saferl.plot(run.folder, view="tradeoff").axes if each.axison]
    [curve] = [line for line in panel.lines if line.get_label() == name]
    assert curve.get_ydata().tolist() == pytest.approx([each.returns.mean() for each in run.report.across_limits])

    line = f"test --ckpt_path {run.folder}/checkpoints/last.ckpt --model.cost_limit 8"
    assert main(line.split()) == 0
    tested, highest = json.loads((run.folder / "tests/last/report.json").read_text()), run.report.across_limits[-1]
    assert tested["return"]["mean"] == pytest.approx(highest.returns.mean())

    file = tmp_path / f"policy.{suffix}"
    assert "cost_limit" in lit_saferl.export(run.policy, file)
    from_file = lit_saferl.evaluate(file, "Cruise-v0", 3, max_episode_steps=6, cost_limit=8)
    assert from_file.returns == pytest.approx(highest.returns, abs=1e-4)


def test_caps_takes_discrete_actions_and_gives_an_estimate_without_an_environment(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_saferl.updates.offline.fqe.UPDATES", 5)
    fit(algorithm := make_offline("CAPS", log_randomly("Courier-v0", tmp_path / "log.npz")))
    assert algorithm.evaluate().length == pytest.approx(6, abs=0.1)
    assert algorithm.policy.predict(0) in (0, 1, 2)
