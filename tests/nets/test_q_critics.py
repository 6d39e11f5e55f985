"""Action-value critics whose many costs are the heads of one network."""

import pytest
import torch
from gymnasium.spaces import Box
from torch.testing import assert_close

from lit_saferl.nets.mlp import Network
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.spaces import ObservationCodec

pytestmark = pytest.mark.parametrize("choices", [(), (3,)], ids=str)


def five_costs(choices):
    """The critics, and the features and actions of seven rows. Two numbers of an action are continuous."""
    torch.manual_seed(0)
    spec = NetworkSpec(Network(hidden=(8, 8), activation="silu", init="kaiming_uniform"))
    critics = QCritics(ObservationCodec(Box(-9, 9, (4,))).actor_view, 2, spec, 2, 5, choices, share_costs=True)
    assert len(critics.stack.weights[0]) == 3
    action = torch.cat([torch.randn(7, 2), torch.randn(7, sum(choices)).softmax(1)], 1)
    return critics.double(), torch.randn(7, 4).double(), action.double()


def test_each_head_has_the_gradient_that_finite_differences_give(choices):
    critics, features, action = five_costs(choices)

    def signals(action):
        values = critics(features, action)
        return torch.cat([values[:2].amin(0, keepdim=True), values[2:]])

    values, gradients = critics.action_gradients(features, action, twins=2)
    assert_close(values, signals(action))
    steps = 1e-6 * torch.eye(action.shape[1]).double()
    expected = torch.stack([(signals(action + step) - signals(action - step)) / 2e-6 for step in steps], -1)
    expected[..., 2:] -= (expected[..., 2:] * action[:, 2:]).sum(-1, keepdim=True)  # A choice has its advantage.
    assert_close(gradients, expected)


def test_rescaling_gives_each_head_its_own_factor(choices):
    critics, features, action = five_costs(choices)
    before = critics(features, action)
    critics.rescale(torch.tensor([2.0, 3, 4, 5, 6, 7]))
    assert_close(critics(features, action), before * torch.tensor([2, 2, 3, 4, 5, 6, 7])[:, None])


def test_sampled_actions_have_the_values_of_single_ones(choices):
    critics, features, action = five_costs(choices)
    values = critics.of_samples(features, torch.stack([action, action.flip(0)]))
    assert_close(values, torch.stack([critics(features, each) for each in (action, action.flip(0))], 1))
