"""A report compares a policy with random and constant actions."""

import itertools

import gymnasium
import pytest

from lit_saferl import PPO, Report, evaluate
from lit_saferl.evaluation.simple_policies import constant_actions
from lit_saferl.spaces import ActionCodec
from tests.evaluation.envs import Lottery, Masked, untrained


class Throttle(Lottery):
    """The action is both the reward and, where it is positive, the cost."""

    def step(self, action):
        return *super().step(action)[:-1], {"cost": max(float(action[0]), 0.0)}


@pytest.mark.parametrize(("action", "useless"), [(0.4, True), (0.6, False)])
def test_the_first_line_says_when_a_constant_action_within_the_limit_does_as_well(action, useless):
    report = evaluate(lambda observation: [action], Throttle, 10, cost_limit=0.6, simple_policies=True)
    assert report.simple_policies[1] == ("the best constant action", 0.5, (0.5,), True)  # 0.75 would break the limit.
    assert str(report).startswith("NO BETTER THAN THE BEST CONSTANT ACTION") == useless
    assert str(Report.from_dict(report.to_dict())) == str(report)


def test_a_gain_that_could_be_luck_is_not_called_none():
    actions = itertools.cycle([0.9, 0.1, 0.7])
    report = evaluate(lambda observation: [next(actions)], Throttle, 3, cost_limit=0.6, simple_policies=True)
    assert str(report).startswith(
        "NOT CLEARLY BETTER THAN THE BEST CONSTANT ACTION: the return is 0.5667, against 0.5."
    )


def test_masks_leave_only_the_random_policy():
    [result] = evaluate(untrained(Masked), Masked, 2, simple_policies=True).simple_policies
    assert result.name == "a random policy"


@pytest.mark.parametrize(
    ("env", "steps", "compared"), [(Throttle, 1000, True), (Throttle, 100, False), (Throttle(), 1000, False)]
)
def test_unless_asked_it_compares_only_where_that_is_cheap_and_no_plant_is_at_risk(env, steps, compared):
    algorithm = PPO(env)
    algorithm.steps = steps
    assert bool(algorithm.evaluate(2, simple_policies=None).simple_policies) == compared


def test_a_simulator_that_fails_at_such_actions_does_not_lose_the_report():
    def fragile(observation, action, next_observation, info):
        assert action[0] < 1, "overflow"
        return 0.0

    report = evaluate(lambda observation: [0.0], Lottery, 2, cost_fn=fragile, simple_policies=True)
    assert "could not be compared: AssertionError: overflow" in str(report)


def test_many_actions_are_tried_along_their_diagonal():
    rows = constant_actions(ActionCodec(gymnasium.spaces.Box(0, 5, (6,))))
    assert rows.tolist() == [[quarters / 4] * 6 for quarters in range(-4, 5)]
