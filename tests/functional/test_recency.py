import math

import torch

from lit_saferl.functional.recency import drawn_ages


def test_ages_follow_the_inverse_of_their_distribution_function():
    # Each row is half as likely as the next newer one, so the chances are 4/7, 2/7 and 1/7.
    uniform = torch.tensor([0, 0.57, 0.58, 0.85, 0.86, 1 - 1e-12], dtype=torch.float64)
    assert drawn_ages(uniform, 3, 3 * math.log(2)).tolist() == [0, 0, 1, 1, 2, 2]


def test_no_recency_draws_all_alike():
    assert drawn_ages(torch.tensor([0, 0.24, 0.26, 0.74, 0.99]), 4, 0).tolist() == [0, 0, 1, 2, 3]
