import math

import pytest
import torch
from scipy import stats

from lit_saferl.functional.choices import advantages, indices, one_hot
from lit_saferl.functional.distributions import Gaussian, Hybrid, masked_categorical
from lit_saferl.functional.noise import hashed_uniform


def test_one_hot_and_back():
    action = torch.tensor([[0.5, 2, 0]])
    assert one_hot(action, (3, 2)).tolist() == [[0.5, 0, 0, 1, 1, 0]]
    assert indices(one_hot(action, (3, 2)), (3, 2)).equal(action)


def test_advantages_are_centred_head_by_head():
    found = advantages(torch.tensor([[1.0, 3, 99, 4, 8]]), torch.tensor([[0.5, 0.5, 0, 0.75, 0.25]]), (3, 2))
    assert found.tolist() == [[-1, 1, 0, -1, 3]]


@pytest.mark.parametrize("heads", [1, 4])
def test_a_hybrid_adds_its_parts(heads):
    odds = torch.tensor([[0.25, 0.75] * heads])
    hybrid = Hybrid(Gaussian(torch.ones(1, 1), torch.zeros(1, 1)), masked_categorical(odds.log(), (2,) * heads, None))
    assert hybrid.mode().tolist() == [[1] * (1 + heads)]
    expected = -0.5 - 0.5 * math.log(math.tau) + heads * math.log(0.25)
    assert hybrid.log_prob(torch.zeros(1, 1 + heads)).item() == pytest.approx(expected)


def test_hashed_noise_is_uniform_and_independent():
    generator = torch.Generator().manual_seed(0)
    draws = torch.stack([hashed_uniform((512,), generator, torch.device("cpu")) for _ in range(400)])
    assert 0 < draws.min() < draws.max() < 1
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert draws.mean(1).std() == pytest.approx((12 * 512) ** -0.5, rel=0.1)
    for first, second in (draws[1:], draws[:-1]), *((draws[:, lag:], draws[:, :-lag]) for lag in (1, 2, 64)):
        cells = ((16 * first).long() * 16 + (16 * second).long()).ravel()
        assert stats.chisquare(cells.bincount()).pvalue > 0.001
