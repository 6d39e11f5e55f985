from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from lit_saferl.errors import EnvError, SettingError
from lit_saferl.wrappers import StepAPI, VectorStepAPI, convert_step
from tests.wrappers.counter import Counter, cost_of

CUT = "TimeLimit.truncated"


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("target", [4, 5, 6])
@pytest.mark.parametrize("source", [4, 5, 6])
def test_every_form_converts_to_every_other(source, target, truncates):
    converted = StepAPI(Counter(source, 2, truncates=truncates), target)
    native = Counter(target, 2, truncates=truncates)
    converted.reset(), native.reset()
    for _ in range(2):
        step, expected = converted.step(0), native.step(0)
        np.testing.assert_equal(step[:-1], expected[:-1])
        assert type(step[-2]) is bool
        assert expected[-1].items() <= step[-1].items()


# Four copies or agents: running, terminated, truncated, and both, where termination wins.
TERMINATED, TRUNCATED, COSTS = [False, True, False, True], [False, False, True, True], [0, 0.7, 1, 2]


def by_agent(values):
    return dict(zip("abcd", values, strict=True))


@pytest.mark.parametrize(
    ("arrange", "info"),
    [
        (np.array, {}),
        (list, [{}, {}, {}, {}]),
        (np.array, ({}, {}, {}, {})),
        (by_agent, by_agent([{}, {}, {}, {}])),
        (torch.tensor, {}),
    ],
)
def test_flags_and_costs_of_many_survive_the_round_trip(arrange, info):
    six = ("seen", arrange([1.0] * 4), arrange(COSTS), arrange(TERMINATED), arrange(TRUNCATED), info)
    info_before = deepcopy(info)
    four = convert_step(six, 4)
    back = convert_step(four, 6)

    def plain(values):
        return list(values.values()) if isinstance(values, dict) else values.tolist()

    assert plain(four[2]) == [False, True, True, True]
    assert plain(back[2]) == pytest.approx(COSTS)
    assert (plain(back[3]), plain(back[4])) == (TERMINATED, [False, False, True, False])
    assert info == info_before


def test_one_time_limit_applies_to_every_agent():
    assert convert_step((0, 0, {"a": True, "b": False}, {CUT: True}), 5)[2:4] == (
        {"a": False, "b": False},
        {"a": True, "b": False},
    )
    np.testing.assert_equal(convert_step((0, 0, [1, 0], {CUT: True}), 5)[2:4], ([False, False], [True, False]))


def test_a_whole_number_cost_becomes_a_float_before_gymnasium_batches_it():
    assert type(convert_step((0, 0, 0, False, False, {}), 5)[-1]["cost"]) is float


@pytest.mark.parametrize("info", [{}, [{"cost": 1}, {}], {"cost": np.array([1, 0]), "_cost": np.array([True, False])}])
def test_a_missing_cost_is_never_zero(info):
    with pytest.raises(EnvError, match="never read as zero"):
        convert_step((0, 0, False, False, info), 6)


def test_other_lengths_are_refused():
    with pytest.raises(SettingError, match="4, 5 or 6"):
        StepAPI(Counter(), 3)
    with pytest.raises(EnvError, match="3 values"):
        convert_step((0, 0, False), 5)


@pytest.mark.parametrize("unit", [0.5, [0.5, 2, 3]])
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(
    ("mode", "lengths", "times"),
    [
        (AutoresetMode.SAME_STEP, (2, 3), [[1, 1], [2, 2], [1, 3], [2, 1], [1, 2], [2, 3]]),
        (AutoresetMode.NEXT_STEP, (2, 3), [[1, 1], [2, 2], [0, 3], [1, 0], [2, 1]]),
        (AutoresetMode.NEXT_STEP, (2, 2), [[1, 1], [2, 2], [0, 0], [1, 1]]),
    ],
)
def test_a_vector_environment_keeps_each_last_cost(mode, lengths, times, as_list, unit):
    makers = [partial(Counter, length=length, unit=unit) for length in lengths]
    env = SyncVectorEnv(makers, autoreset_mode=mode, observation_mode="different")
    env = VectorStepAPI(DictInfoToList(env) if as_list else env, 6)
    env.reset(seed=0)
    for time in times:
        step = env.step(np.zeros(2, int))
        np.testing.assert_equal(step[1], time)
        np.testing.assert_equal(cost_of(step), np.multiply.outer(time, unit))


def test_six_vector_values_put_the_last_cost_where_same_step_autoreset_keeps_it():
    class SixValues(SyncVectorEnv):
        def step(self, actions):
            observation, reward, *flags, info = super().step(actions)
            del info["cost"], info["_cost"], info["final_info"]["cost"]
            return observation, reward, np.array([7.0, 8.0]), *flags, info

    makers = [partial(Counter, length=length) for length in (1, 3)]
    env = VectorStepAPI(SixValues(makers, autoreset_mode="SameStep", observation_mode="different"))
    env.reset(seed=0)
    info = env.step(np.zeros(2, int))[4]
    assert info["cost"].tolist() == [7, 8]
    assert info["final_info"]["cost"][info["final_info"]["_cost"]].tolist() == [7]
