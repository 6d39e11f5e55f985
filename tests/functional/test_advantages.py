import pytest
import torch
from torch import tensor

from lit_saferl.functional.advantages import (
    cost_to_go_on_failure,
    discounted_sums,
    episode_totals,
    gae,
    returns_to_go,
    vtrace,
)
from lit_saferl.functional.columns import columns

# Four steps at γ = 0.5. The second is truncated, and its true successor is worth 10.
REWARD, VALUE, NEXT = tensor([1.0, 2, 3, 4]), tensor([2.0, 4, 6, 2]), tensor([4.0, 10, 2, 8])
CONTINUES, HALF = tensor([1.0, 0, 1, 1]), tensor(0.5)
# So the one-step errors δ are 1, 3, −2 and 6.


@pytest.mark.parametrize("steps", [1, 2, 3, 5, 8, 9, 33])
def test_undiscounted_sums_count_the_steps_left_at_any_length(steps):
    assert discounted_sums(torch.ones(steps), tensor(1.0)).tolist() == list(range(steps, 0, -1))


def test_each_column_has_its_own_decay_and_the_input_is_kept():
    terms = tensor([[1.0, 1], [2, 10], [4, 100]])
    assert discounted_sums(terms, tensor([[0.5, 2], [0.25, 0], [9, 9]])).tolist() == [[2.5, 21], [3, 10], [4, 100]]
    assert terms[0].tolist() == [1, 1]


def test_gae_does_not_reach_across_an_episode_end():
    advantage, target = gae(REWARD, VALUE, NEXT, CONTINUES, HALF, HALF)
    assert advantage.tolist() == [1 + 3 / 4, 3, -2 + 6 / 4, 6]
    assert target.tolist() == [3.75, 7, 5.5, 8]


def test_returns_bootstrap_at_a_truncation_and_at_the_edge():
    assert returns_to_go(REWARD, NEXT, CONTINUES, HALF).tolist() == [1 + 7 / 2, 2 + 10 / 2, 3 + 8 / 2, 4 + 8 / 2]


def test_vtrace_weighs_by_ratios_cut_at_one():
    advantage, target = vtrace(REWARD, VALUE, NEXT, CONTINUES, HALF, ratio=tensor([0.5, 3, 2, 0.25]))
    assert target.tolist() == [2 + 0.5 * 1 + 0.25 * 3, 4 + 3, 6 - 2 + 0.5 * 1.5, 2 + 0.25 * 6]
    # r + γ v′ − V, where v′ is the next target, or the bootstrap. The loss supplies the step's own ratio.
    assert advantage.tolist() == [1 + 3.5 - 2, 2 + 5 - 4, 3 + 1.75 - 6, 4 + 4 - 2]


def test_episode_totals_carry_in_and_restart_after_an_end():
    values = tensor([[1.0, 10], [2, 20], [3, 30]])[..., None]
    ended = tensor([[True, False], [False, False], [False, True]])
    totals = episode_totals(values, ended, carried=tensor([[100.0], [5]]))
    assert totals[..., 0].T.tolist() == [[101, 2, 5], [15, 35, 65]]


def test_a_metric_with_several_entries_gets_a_column_each():
    row = columns({"a": 1.5, "b": tensor([2.0]), "c": tensor([3.0, 4.0]), "d": torch.zeros(0)})
    assert row == {"a": 1.5, "b": 2, "c/0": 3, "c/1": 4}


def test_only_a_termination_that_forfeits_reward_is_charged_the_mean_cost_to_go():
    value, cost_value = torch.tensor([[2.0], [4], [6]]), torch.tensor([[[1.0, 10]], [[2, 20]], [[6, 30]]])
    # The mean value is 4. The first step fails with a reward of 1, the second goes on, and the third wins 9.
    reward, terminated = torch.tensor([[1.0], [1], [9]]), torch.tensor([[True], [False], [True]])
    assert cost_to_go_on_failure(reward, value, cost_value, terminated)[:, 0].tolist() == [[3, 20], [0, 0], [0, 0]]
