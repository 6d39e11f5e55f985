import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import tensor

from lit_saferl.functional.trust_region import (
    Direction,
    barrier_divergence,
    barrier_step,
    conjugate_gradients,
    cpo_step,
    natural_step,
    next_pace,
    pcpo_step,
)
from lit_saferl.functional.variational import tilted_weights


def direction(gradient, fisher=None):
    gradient = torch.as_tensor(gradient, dtype=torch.float64)
    return Direction(gradient, gradient if fisher is None else torch.linalg.solve(tensor(fisher).double(), gradient))


def test_conjugate_gradients_solve_the_system_and_stop_once_it_is_solved():
    matrix = tensor([[4.0, 1], [1, 3]])
    assert conjugate_gradients(matrix.mv, tensor([1.0, 2]), 50).tolist() == pytest.approx([1 / 11, 7 / 11])
    assert conjugate_gradients(matrix.mv, tensor([1.0, 2]), 1).tolist() == [0.25, 0.5]
    assert conjugate_gradients(matrix.mv, torch.zeros(2), 5).tolist() == [0, 0]


def test_the_natural_step_reaches_the_regions_edge():
    # H⁻¹g = (1.5, 4) and q = 25.
    assert natural_step(direction([6, 4], [[4, 0], [0, 1]]), max_kl=0.5).tolist() == pytest.approx([0.3, 0.8])
    assert natural_step(direction([0, 0]), max_kl=0.5).tolist() == [0, 0]


@pytest.mark.parametrize(("c", "expected", "case"), [(-0.1, [0.1, 0.995], 2), (0.1, [-0.1, 0.995], 1)])
def test_cpo_slides_along_the_constraint_toward_reward(c, expected, case):
    step, found = cpo_step(direction([1, 1]), direction([1, 0]), c, max_kl=0.5)
    assert (step.tolist(), found) == (pytest.approx(expected, abs=1e-4), case)


def solve(objective, fisher, max_kl, *constraints):
    region = {"type": "ineq", "fun": lambda x: max_kl - x @ fisher @ x / 2, "jac": lambda x: -fisher @ x}
    options = {"ftol": 1e-12, "maxiter": 500}
    start = np.zeros(len(fisher))
    return minimize(
        lambda x: objective @ x, start, jac=lambda x: objective, constraints=[region, *constraints], options=options
    ).x


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("case", "reach"), [(4, (-3, -1)), (3, (-3, -1)), (2, (-1, 0)), (1, (0, 1)), (0, (1, 3))])
def test_cpo_matches_a_numerical_solver(case, reach, seed):
    random, max_kl = np.random.default_rng([case, seed]), 0.3
    root, g, b = random.normal(size=(4, 4)), random.normal(size=4), random.normal(size=4)
    fisher = root @ root.T + 0.5 * np.eye(4)
    # c, as a multiple of the most that a step within the region can change the cost.
    c = random.uniform(*reach) * math.sqrt(2 * max_kl * b @ np.linalg.solve(fisher, b))
    b = b * (case != 4)
    feasible = {"type": "ineq", "fun": lambda x: -c - b @ x, "jac": lambda x: -b}
    expected = solve(b, fisher, max_kl) if case == 0 else solve(-g, fisher, max_kl, feasible)

    step, found = cpo_step(direction(g, fisher), direction(b, fisher), c, max_kl)
    assert found == case
    assert step.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("g", "b", "c", "expected"),
    [
        ([2, 0], [1, 0], -0.25, [0.25, 0]),
        ([-2, 0], [1, 0], 0.25, [-1, 0]),
        ([0, 0], [1, 0], 0.25, [-0.25, 0]),
        ([0, 2], [0, 0], 0.25, [0, 0]),
        ([0, 2], [1, 0], -math.inf, [0, 1]),
    ],
    ids=["parallel", "opposed", "no reward gradient", "no way to lower cost", "cost not yet measured"],
)
def test_cpo_is_finite_on_degenerate_problems(g, b, c, expected):
    assert cpo_step(direction(g), direction(b), c, max_kl=0.5)[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("c", "expected"), [(-2.0, [0.3, 0.8]), (-0.1, [0.1, 0.0]), (0.4, [0.0, -0.4])])
def test_pcpo_projects_the_natural_step_not_the_plain_gradient(c, expected):
    # The natural step (0.3, 0.8) adds 1.1 to cost; H⁻¹b = (0.25, 1) removes 1.25.
    fisher = [[4, 0], [0, 1]]
    step = pcpo_step(direction([6, 4], fisher), direction([1, 1], fisher), c, max_kl=0.5)
    assert step.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("pace", "kl", "expected"), [(0.5, 0.04, 0.525), (0.99, 0.0, 1), (0.5, 0.05, 0.4), (0.6, 0.09, 0.4), (1, 9.0, 0.5)]
)
def test_the_pace_falls_with_an_overshoot_and_recovers_slowly(pace, kl, expected):
    assert next_pace(pace, kl, target_kl=0.04) == pytest.approx(expected)


def test_the_barrier_grows_from_a_quadratic_to_the_slack():
    assert barrier_divergence(1, 2) == pytest.approx(1 + math.log(0.5))
    assert barrier_divergence(0.01, 2) == pytest.approx(0.01**2 / 4, rel=0.01)
    assert (barrier_divergence(2, 2), barrier_divergence(5, math.inf)) == (math.inf, 0)


def test_the_barrier_step_turns_away_from_cost_as_the_slack_shrinks():
    reward, cost = (Direction(each, each) for each in (torch.tensor([1.0, 1]), torch.tensor([1.0, 0])))
    # The curvature is diag(4, 1), so the direction is (1/4, 1), and its squared length under that is 5/4.
    assert barrier_step(reward, cost, 1, 3, 0.625).tolist() == pytest.approx([0.25, 1])
    assert barrier_step(reward, cost, math.inf, 3, 1).tolist() == pytest.approx([1, 1])


def test_the_e_step_reaches_its_divergence_whatever_the_units():
    # Weights of 3/4 and 1/4 are 0.1308 from uniform.
    for scale in 1e-4, 1e4:
        weights = tilted_weights(scale * torch.tensor([[5.0], [3.0]]), 0.1308)
        assert weights.flatten().tolist() == pytest.approx([0.75, 0.25], abs=1e-3)
    assert tilted_weights(torch.ones(2, 1), 0.1).tolist() == [[0.5], [0.5]]
