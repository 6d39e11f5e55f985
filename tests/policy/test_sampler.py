import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.testing import assert_close

from lit_saferl.nets.mlp import Network
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.policy import Controller, Policy
from lit_saferl.policy.sampler import Sampler, has_sampler
from lit_saferl.spaces import ActionCodec, ObservationCodec

ENVS = 50
OBSERVATION = torch.tensor([[3.0, -500.0]]).expand(ENVS, 2)  # The second is far enough out to be clipped.


def policy_for(space):
    torch.manual_seed(0)
    observations, actions = ObservationCodec(Box(-999, 999, (2,))), ActionCodec(space)
    actor = StochasticActor(observations.actor_view, actions, NetworkSpec(Network(init="orthogonal_bias")))
    actor.trunk.mlp.rescale_output(50, 0.3)
    policy = Policy(observations, actions, actor)
    policy.normalizer.update(2 + 3 * torch.randn(100, 2))
    return policy


@pytest.mark.parametrize(("space", "masked"), [(Box(-1, 1, (2,)), False), (Discrete(4), False), (Discrete(4), True)])
def test_it_gives_the_controllers_actions(space, masked):
    policy, mask = policy_for(space), torch.tensor([True, False, True, True]).expand(ENVS, 4) if masked else None
    if policy.actor.log_std is not None:
        policy.actor.log_std.data = torch.tensor([0.1, 0.5]).log()
    sampler, controller = Sampler(policy, ENVS, 3, 1, torch.Generator().manual_seed(7)), Controller(policy, ENVS, 7)
    for index in range(3):
        assert_close(sampler.decide(index, OBSERVATION, mask), controller.decide(OBSERVATION, mask, False))


@pytest.mark.parametrize("states", [20, 500], ids=["a table", "too many for one"])
def test_it_gives_the_controllers_actions_in_discrete_states(states):
    torch.manual_seed(0)
    observations, actions = ObservationCodec(Discrete(states)), ActionCodec(Discrete(4))
    actor = StochasticActor(observations.actor_view, actions, NetworkSpec(Network(init="orthogonal_bias")))
    actor.trunk.mlp.rescale_output(500, 0.3)
    policy, rows = Policy(observations, actions, actor), torch.eye(states)[torch.randint(states, (ENVS,))]
    sampler, controller = Sampler(policy, ENVS, 3, 1, torch.Generator().manual_seed(7)), Controller(policy, ENVS, 7)
    for index in range(3):
        assert_close(sampler.decide(index, rows, None), controller.decide(rows, None, False))


def test_noise_is_held():
    sampler = Sampler(policy_for(Box(-1, 1, (1,))), 1, 5, 2, torch.Generator().manual_seed(0))
    actions = [sampler.decide(index, OBSERVATION[:1], None).item() for index in range(5)]
    assert [actions.index(each) for each in actions] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize(("space", "has"), [(Discrete(3), True), (MultiDiscrete([2, 3]), False)])
def test_several_heads_are_left_to_the_controller(space, has):
    assert has_sampler(policy_for(space)) == has


def test_a_policy_with_features_of_its_own_is_left_to_the_controller():
    policy = policy_for(Discrete(3))
    policy.__class__ = type("Own", (Policy,), {"features": lambda self, observation, budget: -observation})
    assert not has_sampler(policy)
