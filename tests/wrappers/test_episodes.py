import numpy as np
import pytest

from lit_saferl.errors import EnvError, SettingError
from lit_saferl.wrappers import AutoReset, FrameSkip
from tests.wrappers.counter import Counter, cost_of

each_form = pytest.mark.parametrize("values", [4, 5, 6])
each_cost = pytest.mark.parametrize("unit", [0.5, [0.5, 2]])


class Scripted(Counter):
    def __init__(self, *steps):
        super().__init__()
        self.steps = iter(steps)

    def step(self, action):
        return next(self.steps)


@each_form
@each_cost
@pytest.mark.parametrize("truncates", [False, True])
def test_frame_skip_sums_and_stops_at_the_end(values, unit, truncates):
    env = FrameSkip(Counter(values, 5, unit, truncates), skip=3)
    env.reset()
    for time, total in ((3, 1 + 2 + 3), (5, 4 + 5)):
        step = env.step(0)
        assert (len(step), step[0][0], step[1]) == (values, time, total)
        np.testing.assert_equal(cost_of(step), total * np.array(unit))


@pytest.mark.parametrize(("cost", "total"), [(np.True_, 2), ([1, 0.5], [2, 1]), (np.uint8(200), 400)])
def test_frame_skip_adds_costs_as_numbers(cost, total):
    step = (0, 1, False, False, {"cost": cost})
    np.testing.assert_array_equal(cost_of(FrameSkip(Scripted(step, step), 2).step(0)), total)


def test_frame_skip_runs_until_every_agent_is_done():
    both = (0, {"a": 1, "b": 2}, {"a": True, "b": False}, {}, {"a": {"cost": 1}, "b": {"cost": 3}})
    last = (0, {"b": 2}, {"b": False}, {"b": True}, {"b": {"cost": 3}})
    step = FrameSkip(Scripted(both, last), 4).step(0)
    assert (step[1], step[4]) == ({"a": 1, "b": 4}, {"a": {"cost": 1}, "b": {"cost": 6}})


def test_frame_skip_invents_no_cost():
    without, with_cost = (0, 1, False, False, {}), (0, 1, False, False, {"cost": 1})
    assert FrameSkip(Scripted(without, without), 2).step(0) == (0, 2, False, False, {})
    for steps in ((without, with_cost), (with_cost, without)):
        with pytest.raises(EnvError, match="never read as zero"):
            FrameSkip(Scripted(*steps), 2).step(0)


@pytest.mark.parametrize("skip", [0, 2.5, "4"])
def test_frame_skip_needs_a_count(skip):
    with pytest.raises(SettingError, match="skip must be"):
        FrameSkip(Counter(), skip)


@each_form
@each_cost
def test_auto_reset_keeps_the_final_observation_and_cost(values, unit):
    env = AutoReset(Counter(values, 2, unit, truncates=True))
    env.reset()
    for _ in range(2):
        assert "final_obs" not in env.step(0)[-1]
        step = env.step(0)
        assert (step[0][0], step[1], step[-2], step[-1]["final_obs"][0]) == (0, 2, True, 2)
        np.testing.assert_equal(cost_of(step), 2 * np.array(unit))
