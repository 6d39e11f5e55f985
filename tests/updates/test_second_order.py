import lightning
import pytest
import torch
from torch import tensor

from lit_saferl.functional.batches import Offer
from lit_saferl.updates.on_policy.cpo import CPOUpdate, PCPOUpdate
from lit_saferl.updates.on_policy.ctrpo import Ctrpo, CTRPOUpdate
from lit_saferl.updates.on_policy.second_order import Region, TrustRegion
from lit_saferl.updates.on_policy.trpo import NaturalUpdate, TRPOUpdate
from tests.algorithms.envs import Counter
from tests.algorithms.runs import fit, make
from tests.updates.learners import learner, position, tabular_learner

FREE = Offer(tensor([0.0]))


def region(**changes):
    exact = {"max_kl": 0.01, "cg_iterations": 10, "damping": 0, "fisher_stride": 1}
    return TrustRegion(**{**exact, "search_steps": 10, "search_decay": 0.5, **changes})


def test_the_fisher_product_is_that_of_the_explicit_matrix_plus_damping():
    found = learner(learn_std=True)
    product = Region(found, region(damping=0.5), found.samples.cost_advantage).fisher_product
    # The parameters are log σ, w and b.
    torch.testing.assert_close(torch.stack([product(row) for row in torch.eye(3)]), tensor([2.5, 4.5, 1.5]).diag())


def test_the_natural_step_is_the_inverse_fisher_times_the_gradient_at_the_regions_edge():
    found = learner()  # g = (2, 1), so H⁻¹g = (0.5, 1) and q = 2.
    statistics = NaturalUpdate(region())(found, FREE)
    assert position(found) == pytest.approx([0.05, 0.1])
    assert statistics["Train/KL"].item() == pytest.approx(0.01)
    assert statistics["critics"].tolist() == [1, 9]


def test_the_trust_region_bounds_kl_summed_over_action_dimensions():
    found = learner(actions=4)
    NaturalUpdate(region())(found, FREE)
    assert position(found) == pytest.approx([0.025] * 4 + [0.05] * 4)


def test_the_trust_region_shrinks_with_the_runs_decay():
    found = learner()
    found.step_scale = 0.25
    NaturalUpdate(region())(found, FREE)
    assert position(found) == pytest.approx([0.025, 0.05])


def test_by_default_a_rare_state_moves_as_far_as_a_common_one_with_the_same_advantage():
    # Of over 4,096 rows, one in four would miss some of the rare states.
    found = tabular_learner([1100, 1100, 1, 1, 1, 1], [1.0, -1, 1, -1, 1, -1])
    NaturalUpdate(TrustRegion())(found, FREE)
    with torch.no_grad():
        logits = found.actor.trunk.mlp(torch.eye(6))
    # KL is the square of the gap between the logits, over 8. Damping counts toward the region, and takes 1% off.
    assert (logits[:, 0] - logits[:, 1]).tolist() == pytest.approx([0.4, -0.4] * 3, rel=0.02)


def test_default_damping_follows_how_often_a_state_occurs_and_a_given_one_does_not():
    found = tabular_learner([3, 1, 0], [1.0, 1, 1])
    default, given, none = (
        Region(found, region(damping=each), found.samples.cost_advantage).fisher_product(torch.ones(8))
        for each in (None, 0.5, 0)
    )
    # Each action's three weights, and then the two biases. A state that never occurs has no gradient to scale.
    assert (100 * (default - none)).tolist() == pytest.approx([0.75, 0.25, 1] * 2 + [1, 1], abs=1e-4)
    assert (given - none).tolist() == pytest.approx([0.5] * 8)


def test_trpo_steps_on_the_mixed_advantage():
    found = learner(cost=(0.0, 0, 0, 4))  # (g − b)/2 = (0, 1), and with damping H is 2 along it.
    statistics = TRPOUpdate(region(damping=1))(found, Offer(tensor([1.0])))
    assert position(found) == pytest.approx([0, 0.1], abs=1e-6)
    assert statistics["Misc/AcceptanceStep"] == 1


def test_trpo_backs_off_from_a_step_that_loses_reward():
    # The gradient is (0, 1), but overshooting both actions gains nothing: at b = 4 both ratios are below 1.
    found = learner(reward=(2.0, 0, 2, 0))
    statistics = TRPOUpdate(region(max_kl=12.5))(found, FREE)
    assert position(found) == pytest.approx([0, 1.25], abs=1e-5)  # 5 and 2.5 fail.
    assert statistics["Misc/AcceptanceStep"] == 3


@pytest.mark.parametrize(
    ("step", "accepted", "end", "attempt"),
    [(1.0, True, 0.125, 4), (0.1, False, 0, 0), (torch.nan, True, 0, 0)],
    ids=["too far", "never accepted", "not finite"],
)
def test_the_search_shrinks_into_the_region_or_takes_no_step(step, accepted, end, attempt):
    found = learner()
    result = Region(found, region(), found.samples.cost_advantage).search(tensor([0, step]), lambda gains: accepted)
    assert (position(found), result["Misc/AcceptanceStep"]) == ([0, end], attempt)


# With damping 4, H = diag(8, 5). Below, g = (2, 1) and b = (0, 1), so that the step in b is the change in cost.
COST = (1.0, -1, 1, -1)


@pytest.mark.parametrize(
    ("excess", "case", "end"),
    [
        (None, 3, [0.042258, 0.033806]),
        (-0.1, 3, [0.042258, 0.033806]),
        (-0.02, 2, [0.047434, 0.02]),
        (0.02, 1, [0.047434, -0.02]),
        (0.1, 0, [0, -0.063246]),
    ],
)
def test_cpo_takes_each_cases_step(excess, case, end):
    found = learner(cost=COST)
    statistics = CPOUpdate(region(damping=4))(found, Offer(tensor([0.0]), excess and tensor([excess])))
    assert statistics["Misc/OptimCase"] == case
    assert position(found) == pytest.approx(end, abs=1e-5)


def test_cpo_backs_off_when_cost_rises_by_more_than_the_slack():
    # The cost's gradient is 0, but any move of the mean raises it.
    found = learner(cost=(-1.0, -1, -1, -1))
    statistics = CPOUpdate(region(max_kl=1, damping=4))(found, Offer(tensor([0.0]), tensor([-1e-3])))
    assert statistics["Misc/OptimCase"] == 4
    assert statistics["Misc/AcceptanceStep"] > 1


@pytest.mark.parametrize(
    ("excess", "end"), [(-0.1, [0.042258, 0.033806]), (0.02, [0.042258, -0.02]), (100.0, [0, -0.063246])]
)
def test_pcpo_projects_the_natural_step_and_stays_in_the_region(excess, end):
    found = learner(cost=COST)
    PCPOUpdate(region(damping=4))(found, Offer(tensor([0.0]), tensor([excess])))
    assert position(found) == pytest.approx(end, abs=1e-4)


@pytest.mark.parametrize(("repeat", "decisions"), [(1, 4), (2, 2)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["CPO", "P3O"])
def test_the_excess_reaches_the_rule_in_the_units_of_one_decisions_advantage(name, standardize, repeat, decisions):
    offers = []

    class Spy(lightning.Callback):
        def on_train_start(self, trainer, algorithm):
            algorithm.update = lambda learner, offer: offers.append(offer) or {}

    algorithm = make(
        name,
        Counter,  # An episode costs 4.
        cost_limit=1,
        action_repeat=repeat,
        correction={"lr": 0},
        target={"min_margin": 0, "max_margin": 0, "estimate": "episodes", "grace": 0},
        advantage={"standardize_cost": standardize, "rescale_cost": False, "cost_gamma": 1, "cost_lam": 1},
    )
    fit(algorithm, Spy(), max_epochs=1)
    # The first advantages are the costs to go: 4, 3, 2, 1, or 4, 2 under the repeat.
    spread = 1.25**0.5 if standardize and repeat == 1 else 1
    assert offers[0].excess.item() == pytest.approx(3 / decisions / spread)


def test_near_the_limit_ctrpo_moves_along_the_boundary():
    found = learner(cost=(2.0, 0, 2, 0))  # The cost's gradient is (0, 1), and TRPO's step is (0.05, 0.1).
    CTRPOUpdate(region(search_decay=0.9), Ctrpo())(found, Offer(tensor([0.0]), tensor([-0.01])))
    along, toward = position(found)
    assert 0 < toward <= 0.005
    assert along > 0.06  # The region's edge is at 0.0707.


def test_over_the_limit_ctrpo_lowers_the_cost_by_twice_the_excess_and_spends_the_rest_on_reward():
    found = learner(cost=(2.0, 0, 2, 0))
    CTRPOUpdate(region(search_decay=0.9), Ctrpo())(found, Offer(tensor([0.0]), tensor([0.01])))
    along, toward = position(found)
    assert toward == pytest.approx(-0.02, abs=0.0021)
    assert along > 0.06


def test_far_over_the_limit_ctrpo_only_lowers_the_cost():
    found = learner(cost=(2.0, 0, 2, 0))
    CTRPOUpdate(region(search_decay=0.9), Ctrpo())(found, Offer(tensor([0.0]), tensor([1.0])))
    along, toward = position(found)
    assert along == pytest.approx(0, abs=1e-6)
    assert toward < -0.1
