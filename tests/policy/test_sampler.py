import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.testing import assert_close

from lit_saferl.batches import Inputs
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.policy import Policy
from lit_saferl.policy.sampler import Sampler, has_sampler
from lit_saferl.spaces import ActionCodec, ObservationCodec

ENVS = 20_000
OBSERVATION = torch.tensor([[3.0, -500.0]]).expand(ENVS, 2)  # The second is far enough out to be clipped.


def policy_for(space):
    torch.manual_seed(0)
    observations, actions = ObservationCodec(Box(-999, 999, (2,))), ActionCodec(space)
    actor = StochasticActor(observations.actor_view, actions, NetworkSpec(Network(init="orthogonal_bias")))
    actor.trunk.mlp.rescale_output(50, 0.3)
    policy = Policy(observations, actions, actor)
    policy.normalizer.update(2 + 3 * torch.randn(100, 2))
    return policy


def sampled(policy, mask=None):
    """Actions, and the distribution that the actor itself gives."""
    actions = Sampler(policy, ENVS, 1, 1, torch.Generator().manual_seed(0)).decide(0, OBSERVATION, mask)
    with torch.no_grad():
        return actions, policy.actor(Inputs(policy.features(OBSERVATION, None), mask=mask))


def test_continuous_actions_follow_the_actors_gaussian():
    policy = policy_for(Box(-1, 1, (2,)))
    policy.actor.log_std.data = torch.tensor([0.1, 0.5]).log()
    actions, gaussian = sampled(policy)
    assert_close(actions.mean(0), gaussian.mean[0], atol=0.015, rtol=0)
    assert_close(actions.std(0), torch.tensor([0.1, 0.5]), atol=0, rtol=0.02)


def test_choices_follow_the_actors_probabilities_under_a_mask():
    actions, categorical = sampled(policy_for(Discrete(4)), torch.tensor([True, False, True, True]).expand(ENVS, 4))
    shares = actions[:, 0].bincount(minlength=4) / ENVS
    assert shares[1] == 0
    assert_close(shares, categorical.log_probs[0].exp(), atol=0.015, rtol=0)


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
