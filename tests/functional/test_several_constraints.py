import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from lit_saferl.functional import trust_region
from lit_saferl.functional.several_constraints import cpo_step, pcpo_step
from lit_saferl.functional.trust_region import Direction


def plain(*gradients):
    """With H the identity, and a `max_kl` of 0.5, the region is the unit ball."""
    return [Direction(*[torch.tensor(each, dtype=torch.float64)] * 2) for each in gradients]


@pytest.mark.parametrize(
    ("excess", "expected", "case"),
    [
        ([-9, -9], [3**-0.5] * 3, 2),
        ([-0.36, -0.48], [0.36, 0.48, 0.8], 2),
        ([0.6, -9], [-0.6, 0.32**0.5, 0.32**0.5], 1),
        ([2, 2], [-(0.5**0.5), -(0.5**0.5), 0], 0),
    ],
)
def test_hand_worked_steps(excess, expected, case):
    step, found = cpo_step(plain([1, 1, 1], [1, 0, 0], [0, 1, 0]), excess, 0.5)
    assert (step.tolist(), found) == (pytest.approx(expected, abs=1e-4), case)


def test_a_corner_inside_the_region_a_repeated_cost_and_contradicting_costs():
    assert cpo_step(plain([1, 1], [1, 0], [0, 1]), [-0.1, -0.2], 0.5)[0].tolist() == pytest.approx([0.1, 0.2], abs=1e-3)
    assert cpo_step(plain([1, 1], [1, 0], [2, 0]), [-0.9, -1.2], 0.5)[0].tolist() == pytest.approx([0.6, 0.8], abs=1e-4)
    step, case = cpo_step(plain([0, 1], [1, 0], [-1, 0]), [0.5, 0.1], 0.5)
    assert (step.tolist(), case) == (pytest.approx([-0.2, 0], abs=1e-4), 0)


def test_the_projection():
    step = pcpo_step(plain([0.6, 0.8, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]), [0.1, -0.5, 1], 0.5)
    assert step.tolist() == pytest.approx([-0.1, 0.5, 0])


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_it_agrees_with_a_general_solver_and_with_the_closed_form(seed, count):
    random = np.random.default_rng(seed)
    gradients, excess, root = (
        random.normal(size=(1 + count, 5)),
        0.1 * random.normal(size=count),
        random.normal(size=(5, 5)),
    )
    fisher = root @ root.T + np.eye(5)
    directions = [Direction(torch.tensor(each), torch.tensor(np.linalg.solve(fisher, each))) for each in gradients]
    step, case = cpo_step(directions, excess.tolist(), 0.05)
    if count == 1:
        assert step == pytest.approx(trust_region.cpo_step(*directions, excess[0], 0.05)[0], abs=1e-4)
    if case:
        room = {"type": "ineq", "fun": lambda x: np.r_[-excess - gradients[1:] @ x, 0.05 - x @ fisher @ x / 2]}
        best = minimize(lambda x: -gradients[0] @ x, np.zeros(5), constraints=room, tol=1e-10)
        assert gradients[0] @ step.numpy() == pytest.approx(-best.fun, abs=1e-4)
        assert room["fun"](step.numpy()).min() > -1e-5
