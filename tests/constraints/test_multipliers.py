import math

import pytest
import torch
from torch import tensor

from lit_saferl.constraints.barrier import Barrier, BarrierWeight
from lit_saferl.constraints.correction import CorrectedExcess, Correction
from lit_saferl.constraints.lagrange import Lagrange, LagrangeMultiplier
from lit_saferl.constraints.pid import PID, PIDMultiplier
from lit_saferl.constraints.switch import ObjectiveSwitch, Switching
from lit_saferl.constraints.target import CostTarget
from lit_saferl.errors import SettingError
from lit_saferl.functional.multipliers import from_log_scale, to_log_scale
from tests.constraints.signals import follow, signal


def lagrange(**settings):
    return LagrangeMultiplier(Lagrange(**{"lr": 0.1, "damping": 0, "initial": 0, "max": None, **settings}))


def test_the_margin_follows_the_spread_within_its_bounds():
    target = CostTarget(margin=0.5, min_margin=0.1, max_margin=0.3)
    assert target.below(tensor([10.0, 10, 20, 0]), tensor([0.0, 4, 100, 5])).tolist() == pytest.approx([9, 8, 14, 0])
    with pytest.raises(SettingError, match="min_margin"):
        CostTarget(min_margin=0.5, max_margin=0.3)


@pytest.mark.parametrize(("episodes", "aim", "steadier"), [(60, 60, 90), (240, 75, 90), (4000, 85, 95)])
def test_by_default_the_greatest_margin_shrinks_as_a_run_has_more_episodes(episodes, aim, steadier):
    # The last 15% are 9, 36 and 600 episodes, so 1.5 standard errors are 50, 25 and 6, kept between 15 and 40.
    target = CostTarget(margin=0.5, min_margin=0.02, max_margin=None)
    found = target.below(tensor([100.0, 100, 100, 0]), tensor([100.0, 20, 0, 5]), episodes)
    assert found.tolist() == pytest.approx([aim, steadier, 98, 0])


def test_the_error_is_relative_bounded_and_zero_without_a_unit():
    assert signal([15.0, 1000, -50, 0], [10.0, 10, 10, 0]).error.tolist() == [0.5, 3, -3, 0]


def test_the_relative_rule_integrates_and_damps_each_constraint_apart():
    costs = [[20.0, 1.0], [15.0, 3.0], [5.0, 2.0]]  # Errors of 1, 0.5, −0.5 and of −0.5, 0.5, 0.
    found = follow(lagrange(rule="relative", damping=0.2), costs, [10.0, 2.0])
    assert found == pytest.approx([0.1 + 0.2, 0, 0.15 + 0.1, 0.05 + 0.1, 0.1 - 0.1, 0.05])


def test_the_log_scale_starts_at_zero_and_each_way_undoes_the_other():
    levels, multipliers = [0, math.log(1.25) / 2, math.log(2) / 2, math.log(251) / 2], [0, 0.05, 0.2, 50]
    assert from_log_scale(tensor(levels)).tolist() == pytest.approx(multipliers)
    assert to_log_scale(tensor(multipliers)).tolist() == pytest.approx(levels)


def test_the_log_rule_moves_the_multiplier_by_a_share_of_itself():
    # For an error of 1, the step doubles the multiplier plus 0.2, and the damping triples that.
    constraint = lagrange(rule="log", lr=math.log(2) / 2, damping=math.log(3) / 2, max=10)
    found = follow(constraint, [0.0, 20.0, 20.0, 10.0, 0.0, 40.0, 10.0])  # Errors of −1, 1, 1, 0, −1, 3 and 0.
    assert found == pytest.approx([0, 0.4 * 3 - 0.2, 0.8 * 3 - 0.2, 0.8 - 0.2, 0, 10, 3.2 - 0.2])


def test_the_sgd_rule_is_projected_ascent_in_cost_units():
    assert follow(lagrange(rule="sgd", initial=0.5), [60.0, 4.0]) == pytest.approx([5.5, 4.9])
    assert follow(lagrange(rule="sgd", initial=0.5), [0.0, 12.0]) == pytest.approx([0, 0.2])


def test_the_adam_rule_matches_torch():
    costs, expected = [30.0, 12.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 90.0, 70.0], []
    multiplier = torch.tensor(0.001, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([multiplier], lr=0.035)
    for cost in costs:
        adam.zero_grad()
        (-multiplier * (cost - 10)).backward()
        adam.step()
        expected.append(multiplier.data.clamp_(min=0).item())
    assert 0 in expected
    assert follow(lagrange(rule="adam", lr=0.035, initial=0.001), costs) == pytest.approx(expected)


def test_the_cap_stops_the_integral_winding_up():
    constraint = lagrange(rule="relative", lr=1, max=2)
    assert follow(constraint, [40.0, 40.0]) == [2, 2]
    assert constraint.saturated
    constraint.update(signal(5.0))
    assert constraint.multipliers.tolist() == [1.5]
    assert not constraint.saturated


def pid(**settings):
    plain = {"kp": 0, "ki": 0, "kd": 0, "p_smoothing": 0, "d_smoothing": 0, "delay": 1, "initial": 0, "max": None}
    return PIDMultiplier(PID(**{**plain, "relative": False, **settings}))


def test_the_papers_pid_is_reached_by_settings():
    constraint = pid(kp=0.1, ki=0.01, kd=0.2, p_smoothing=0.75, d_smoothing=0.5, delay=2, initial=0.5)
    # Errors 8, 4, −8, −8. P: 2, 2.5, −0.125, −2.09375. I: 0.58, 0.62, 0.54, 0.46.
    # Smoothed costs 9, 11.5, 6.75, 4.375, so the rises over two updates are 9, 11.5, 0, 0.
    expected = [0.2 + 0.58 + 1.8, 0.25 + 0.62 + 2.3, -0.0125 + 0.54, -0.209375 + 0.46]
    assert follow(constraint, [18.0, 14.0, 2.0, 2.0]) == pytest.approx(expected)


def test_the_pid_integral_and_output_stay_within_bounds():
    assert follow(pid(ki=1, max=3), [0.0, 11.0, 50.0, 9.0]) == [0, 1, 3, 2]
    assert follow(pid(kp=1, max=3), [0.0, 50.0]) == [0, 3]


def test_the_relative_pid_controls_each_cost_as_a_share_of_its_target():
    found = follow(
        pid(kp=1, ki=0.1, kd=2, relative=True, log_scale=False), [[10.0, 300.0], [15.0, 200.0]], [10.0, 100.0]
    )
    assert found[2:] == pytest.approx([0.5 + 0.05 + 2 * 0.5, 1 + 0.3 + 0])


def test_on_a_log_scale_each_pid_term_is_a_factor():
    # For an error of 1, the multiplier plus 0.2 is doubled by the integral, tripled by kp, and quintupled by a rise.
    gains = {"ki": math.log(2) / 2, "kp": math.log(3) / 2, "kd": math.log(5) / 2}
    found = follow(pid(**gains, relative=True, log_scale=True), [10.0, 20.0, 20.0, 10.0, 0.0])
    assert found == pytest.approx([0, 0.4 * 3 * 5 - 0.2, 0.8 * 3 - 0.2, 0.8 - 0.2, 0])


@pytest.mark.parametrize("needed", [0.05, 50])
@pytest.mark.parametrize(("kind", "settings"), [(LagrangeMultiplier, Lagrange()), (PIDMultiplier, PID())])
def test_the_default_gains_settle_on_a_small_multiplier_and_on_a_large_one(kind, settings, needed):
    constraint, cost, multipliers = kind(settings), 20.0, []
    constraint.setup(1)
    for _ in range(600):
        constraint.update(signal(cost))
        multipliers.append(constraint.multipliers.item())
        # The policy goes a tenth of the way to its best response, which costs the target of 10 at `needed`.
        cost += 0.1 * (20 * needed / (needed + multipliers[-1]) - cost)
    assert multipliers[-100:] == pytest.approx([needed] * 100, rel=0.05)


def test_the_barrier_weight_is_kappa_over_slack_and_greatest_without_any():
    costs = [0.0, 8.0, 9.99, 10.0, 12.0]
    assert follow(BarrierWeight(Barrier(kappa=0.1, max=4, relative=True)), costs) == pytest.approx([0.1, 0.5, 4, 4, 4])
    paper = BarrierWeight(Barrier(kappa=0.1, max=4, relative=False))
    assert follow(paper, costs) == pytest.approx([0.01, 0.05, 4, 4, 4])


@pytest.mark.parametrize(
    ("costs", "multipliers", "reward_weight"),
    [([10.5, 1.0], [0, 0], 1), ([12.0, 1.0], [1, 0], 0), ([15.0, 2.0], [0, 1], 0)],
)
def test_the_switch_works_on_reward_or_on_the_relatively_worst_cost(costs, multipliers, reward_weight):
    switch = ObjectiveSwitch(Switching(tolerance=0.1))
    assert follow(switch, [[99.0, 99.0], costs], [10.0, 1.0])[2:] == multipliers
    assert switch.offer(None).reward_weight == reward_weight


def test_an_excess_that_lasts_is_offered_with_a_growing_correction():
    constraint, offers = CorrectedExcess(Correction(lr=0.5, max=0.8)), []
    constraint.setup(1)
    for cost in 5.0, 20.0, 20.0, 6.0:  # Errors of −0.5, 1, 1 and −0.4, in units of 10.
        constraint.update(measured := signal([cost], [10.0]))
        offers.append((constraint.offer(measured).excess.item(), constraint.saturated))
    assert offers == [(-5, False), (15, False), (18, True), (pytest.approx(2), False)]


@pytest.mark.parametrize(("cost", "offered"), [(0.0, -10), (1.25, -8.75 + 15), (2.5, -7.5 + 30), (5.0, -5 + 30)])
def test_the_correction_fades_where_little_cost_is_left_to_remove(cost, offered):
    constraint = CorrectedExcess(Correction(lr=1))
    follow(constraint, [20, 20, 20])  # A correction of 3, in units of 10.
    assert constraint.offer(signal([cost], [10.0])).excess.item() == pytest.approx(offered)


def test_the_guards_against_failing_early_fade_while_the_cost_stays_over():
    switch, correction = ObjectiveSwitch(Switching(guard=4)), CorrectedExcess(Correction(lr=0.25, guard=2))
    for each in switch, correction:
        follow(each, [20, 20, 20, 0])
    assert (switch.termination_guard().item(), correction.termination_guard().item()) == (0.5, 0.75)
    assert CorrectedExcess(Correction()).settings.guard is None
