"""Analytic gradients equal autograd's."""

import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from torch import tensor
from torch.testing import assert_close

from lit_saferl.functional.batches import Inputs, Offer, Samples, map_tensors
from lit_saferl.functional.policy_gradients import clipped_surrogate_gradient
from lit_saferl.nets import onednn
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.spaces import ActionCodec, ObservationCodec
from lit_saferl.updates.on_policy.analytic_gradients import Analytic, Regularization
from lit_saferl.updates.on_policy.learner import Learner, shuffled
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.optimizer import FlatAdam

ROWS, VECTOR, FLOWS = 40, Box(-9, 9, (3,)), Box(-1, 1, (2,))
CASES = {
    "gaussian": (VECTOR, FLOWS, {}),
    "tanh": (VECTOR, FLOWS, {"activation": "tanh"}),
    "one layer": (VECTOR, FLOWS, {"hidden": (5,)}),
    "masked heads": (VECTOR, MultiDiscrete([3, 4]), {}),
    "bits": (VECTOR, MultiBinary(5), {}),
    "hybrid": (VECTOR, Dict(flow=FLOWS, gear=Discrete(3)), {}),
    "two costs": (VECTOR, FLOWS, {"costs": 2}),
    "lookup": (Discrete(50), Discrete(4), {}),
    "privileged": (Dict(policy=VECTOR, critic=Box(-9, 9, (5,))), FLOWS, {}),
    "privileged states": (Dict(policy=Discrete(6), critic=Discrete(9)), Discrete(3), {}),
}


def learner(observations, actions, options, dtype=torch.float64):
    """Its policy is far from the one that acted, so that some ratios are clipped, and some means out of bounds."""
    torch.manual_seed(0)
    codec, actions, generator = ObservationCodec(observations), ActionCodec(actions), torch.Generator().manual_seed(0)
    costs, options = options.get("costs", 1), {name: value for name, value in options.items() if name != "costs"}
    network = Network(**{"hidden": (6, 5), "init": "orthogonal_bias", "lr": 0.02, **options})
    actor = StochasticActor(codec.actor_view, actions, NetworkSpec(network)).to(dtype)
    critics = ValueCritics(codec.critic_view, [NetworkSpec(network)] * 2, costs).to(dtype)
    actor.trunk.mlp.rescale_output(200, 0)
    observations.seed(0)
    features = torch.stack([torch.from_numpy(codec.flatten(observations.sample())) for _ in range(ROWS)]).to(dtype)
    mask = torch.rand(ROWS, 7) > tensor([0, 0.4, 0.4] * 2 + [0.4]) if actions.choices == (3, 4) else None
    inputs = Inputs(features, mask=mask)
    with torch.no_grad():
        behaviour = map_tensors(torch.clone, actor(inputs))
    action, noise = behaviour.sample(generator), torch.randn(4 + costs, ROWS).to(dtype)
    log_prob, weight = behaviour.log_prob(action) + 0.3 * noise[0], 2 * (torch.arange(ROWS) % 2).to(dtype)
    samples = Samples(inputs, None, action, behaviour, log_prob, noise[1], noise[2, :, None], noise[3:].T, weight)
    networks = {"actor": actor, "critic": critics.trunks[0], "cost_critic": critics.trunks[1]}
    optimizer = FlatAdam({name: (each, network) for name, each in networks.items()}, 1.0)
    orders, regularization = shuffled(2, ROWS, generator, torch.device("cpu")), Regularization(0.1, 0.3, 0.2)
    return Learner(actor, critics, optimizer, samples, orders, 2, regularization=regularization)


def quickened(found):
    found.analytic = Analytic.of(found.actor, found.critics, found.optimizer)
    return found


def outcome(found, rule=None, analytic=True):
    offer = Offer(found.samples.weight.new_tensor([0.7]))
    statistics = (rule or PPOUpdate(Clipping()))(quickened(found) if analytic else found, offer)
    return statistics, [found.optimizer.adam.state[each]["exp_avg"] for each in found.optimizer.vectors.values()]


@pytest.mark.parametrize("case", CASES)
def test_an_update_is_the_same_without_autograd(case, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(torch.autograd, "grad")
        analytic = outcome(learner(*CASES[case]))
    assert_close(analytic, outcome(learner(*CASES[case]), analytic=False))


def test_the_kl_of_a_large_rollout_comes_from_rows_that_share_no_period_with_it(monkeypatch):
    monkeypatch.setattr("lit_saferl.updates.on_policy.learner.KL_ROWS", 8)
    found = learner(*CASES["gaussian"])
    statistics, _ = outcome(found)
    by_row = found.samples.behaviour.kl(found.policy())
    assert_close(statistics["Train/KL"], by_row[::7].mean())  # 40 rows share a factor with strides of 5 and 6.


def test_a_subclasss_loss_is_the_one_that_is_descended():
    class Idle(PPOUpdate):
        def loss(self, policy, ratio, batch, offer):
            return 0 * ratio.mean()

    found = learner(*CASES["gaussian"])
    found.regularization = Regularization()
    _, (actor, critic, _) = outcome(found, Idle(Clipping()))
    assert not actor.any()
    assert critic.any()


def test_a_frozen_layer_stays_as_it_is():
    found = learner(*CASES["gaussian"])
    before = (weight := found.actor.trunk.mlp.linears[0].weight.requires_grad_(False)).clone()
    found.optimizer = FlatAdam({name: (each, Network()) for name, each in found.optimizer.modules.items()}, None)
    assert outcome(found)[1][0].any()
    assert torch.equal(weight, before)


def test_a_gradients_hook_is_called():
    found = learner(*CASES["gaussian"])
    for parameter in found.critics.trunks[0].parameters():
        parameter.register_hook(torch.zeros_like)
    assert [bool(each.any()) for each in outcome(found)[1]] == [True, False, True]


def test_a_layer_that_is_unfrozen_after_the_optimizer_was_made_is_left_out():
    found = learner(*CASES["gaussian"])
    before = (weight := found.actor.trunk.mlp.linears[0].weight.requires_grad_(False)).clone()
    found.optimizer = FlatAdam({name: (each, Network()) for name, each in found.optimizer.modules.items()}, None)
    weight.requires_grad_()
    assert outcome(found)[1][0].any()
    assert torch.equal(weight, before)


@pytest.mark.parametrize("on_critic", [False, True])
def test_a_users_loss_may_be_constant_or_reach_a_critic(on_critic):
    def descended(found):
        found.regularization = Regularization()
        weight = found.critics.trunks[0].mlp.linears[0].weight
        found.descend(lambda policy, ratio, batch: weight.square().sum() if on_critic else ratio.new_zeros(()))
        return found.optimizer.vectors

    assert_close(descended(quickened(learner(*CASES["gaussian"]))), descended(learner(*CASES["gaussian"])))


def test_a_clipped_ratio_has_no_gradient():
    gradient = clipped_surrogate_gradient(tensor([1.5, 1.5, 0.5, 0.5]), tensor([2.0, -2, 2, -2]), clip=0.2)
    assert gradient.tolist() == [0, 0.75, -0.25, 0]


@pytest.mark.parametrize("case", ["gaussian", "tanh", "lookup"])
def test_an_update_is_the_same_through_onednn(case, monkeypatch):
    usual = outcome(learner(*CASES[case], torch.float32))
    monkeypatch.setattr(onednn, "beats_blas", lambda rows, outputs: onednn.supports(rows.dtype))
    assert_close(outcome(learner(*CASES[case], torch.float32)), usual)
