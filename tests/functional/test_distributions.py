import math

import pytest
import torch
from torch import distributions, tensor
from torch.testing import assert_close

from lit_saferl.functional.distributions import Gaussian, masked_categorical


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_the_gaussian_agrees_with_torch_summed_over_dimensions(generator):
    mean, log_std, other_mean, other_log_std, action = torch.randn(5, 4, 3, generator=generator)
    ours, theirs = Gaussian(mean, log_std), distributions.Normal(mean, log_std.exp())
    assert_close(ours.log_prob(action), theirs.log_prob(action).sum(-1))
    assert_close(ours.entropy(), theirs.entropy().sum(-1))
    expected = distributions.kl_divergence(theirs, distributions.Normal(other_mean, other_log_std.exp()))
    assert_close(ours.kl(Gaussian(other_mean, other_log_std)), expected.sum(-1))
    assert torch.equal(ours.mode(), mean)


def test_gaussian_samples_have_the_mean_and_spread(generator):
    samples = Gaussian(tensor([1.0, -2]).expand(20_000, 2), tensor([0.5, 2]).log().expand(20_000, 2)).sample(generator)
    assert samples.mean(0).tolist() == pytest.approx([1, -2], abs=0.05)
    assert samples.std(0).tolist() == pytest.approx([0.5, 2], rel=0.03)


def test_the_categorical_agrees_with_torch_summed_over_heads(generator):
    logits, other = torch.randn(2, 4, 5, generator=generator)
    action = tensor([[0, 1], [2, 0], [1, 1], [2, 1]])
    ours = masked_categorical(logits, (3, 2), None)
    heads, others = ([distributions.Categorical(logits=head) for head in each.split(3, -1)] for each in (logits, other))
    assert_close(ours.log_prob(action), heads[0].log_prob(action[:, 0]) + heads[1].log_prob(action[:, 1]))
    assert_close(ours.entropy(), heads[0].entropy() + heads[1].entropy())
    assert_close(ours.kl(masked_categorical(other, (3, 2), None)), sum(map(distributions.kl_divergence, heads, others)))


def test_a_forbidden_choice_is_never_taken_and_the_rest_share_its_odds(generator):
    logits = tensor([1.0, 1e6, 3, 1, 4]).log().expand(20_000, 5)
    policy = masked_categorical(logits, (3, 2), tensor([True, False, True, True, True]))
    samples = policy.sample(generator)
    assert policy.mode()[0].tolist() == [2, 1]
    assert (samples[:, 0] != 1).all()
    assert (samples == tensor([2, 1])).float().mean(0).tolist() == pytest.approx([0.75, 0.8], abs=0.01)


def test_a_forbidden_choice_adds_nothing_to_entropy_kl_or_gradients():
    mask, logits = tensor([[True, False, True]]), tensor([[0.0, 7, 0]], requires_grad=True)
    policy, other = masked_categorical(logits, (3,), mask), masked_categorical(tensor([[1.0, 9, 4]]).log(), (3,), mask)
    assert policy.entropy().item() == pytest.approx(math.log(2))
    assert policy.kl(other).item() == pytest.approx(math.log(1.25))  # ½ ln(0.5/0.2) + ½ ln(0.5/0.8)
    (policy.entropy() + other.kl(policy)).backward()
    assert logits.grad[0].tolist() == pytest.approx([0.3, 0, -0.3])
