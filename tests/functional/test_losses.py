import pytest
from torch import tensor

from lit_saferl.functional import losses


def test_the_mixed_advantage_weighs_each_constraint_by_its_multiplier():
    reward, cost = tensor([4.0, -2.0]), tensor([[1.0, 2.0], [-3.0, 0.5]])
    mixed = losses.mixed_advantage(reward, cost, tensor([1.0, 2.0]))
    assert mixed.tolist() == [(4 - 1 - 4) / 4, (-2 + 3 - 1) / 4]
    assert losses.mixed_advantage(reward, cost, tensor([0.0, 1.0]), reward_weight=0).tolist() == [-2, -0.5]


def test_with_no_constraint_the_mixed_advantage_is_the_rewards():
    assert losses.mixed_advantage(tensor([4.0, -2.0]), tensor([[], []]), tensor([])).tolist() == [4, -2]


def test_the_plain_surrogate_pairs_each_ratio_with_its_advantage():
    assert losses.surrogate_loss(tensor([2.0, 0.5]), tensor([3.0, -4.0])) == -(6 - 2) / 2


def test_clipping_caps_gains_but_not_losses():
    ratio = tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    loss = losses.clipped_surrogate_loss(ratio, tensor([2.0, -1.0, 4.0, -3.0]), clip=0.2)
    loss.backward()
    assert loss.item() == pytest.approx(-(2.4 - 1.5 + 2.0 - 2.4) / 4)
    assert ratio.grad.tolist() == pytest.approx([0.0, 0.25, -1.0, 0.0])


def test_p3o_clips_falls_in_cost_but_not_rises():
    ratio = tensor([1.5, 0.5], requires_grad=True)
    excess = losses.predicted_excess(ratio, tensor([[2.0, -1.0], [4.0, -3.0]]), tensor([0.1, -1.0]), clip=0.2)
    # The first cost rises by 0.5 × 2 and falls by a clipped 0.2 × 4; the second falls by 0.2 and rises by 0.5 × 3.
    assert excess.tolist() == pytest.approx([(1 - 0.8) / 2 + 0.1, (-0.2 + 1.5) / 2 - 1])
    excess[0].backward()
    assert ratio.grad.tolist() == [1, 0]


def test_focops_drops_each_sample_by_its_own_kl():
    ratio, kl = tensor([1.0, 2.0, 0.5], requires_grad=True), tensor([0.01, 0.3, 0.02], requires_grad=True)
    loss = losses.focops_loss(ratio, tensor([3.0, 100.0, -6.0]), kl, temperature=2.0, max_kl=0.1)
    loss.backward()
    assert loss.item() == pytest.approx((0.01 - 1.5 + 0.02 + 1.5) / 3, abs=1e-6)
    assert ratio.grad.tolist() == pytest.approx([-0.5, 0, 1])
    assert kl.grad.tolist() == pytest.approx([1 / 3, 0, 1 / 3])


def test_cups_projection_adds_weighted_cost_to_kl():
    cost = tensor([[1.0, 2.0], [-3.0, 4.0]])
    loss = losses.projection_loss(tensor([2.0, 0.5]), cost, tensor([0.1, 0.3]), weights=tensor([1.0, 0.5]))
    assert loss.item() == pytest.approx((0.1 + 2 * 2 + 0.3 + 0.5 * -1) / 2)


def test_only_a_mean_more_than_a_standard_deviation_outside_the_bounds_is_drawn_back():
    mean = tensor([[1.4, -4.0], [2.5, 0.0]], requires_grad=True)
    loss = losses.outside_bounds(mean, tensor([[0.5, 1.0], [0.5, 1.0]]))
    loss.backward()
    assert loss.item() == (2**2 + 1**2) / 2
    assert mean.grad.tolist() == [[0, -2], [1, 0]]
