import io
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from lit_saferl.errors import SettingError
from lit_saferl.experience.replay import ReplayBuffer, Sampling
from lit_saferl.experience.replay_batches import Schedule

GAMMA = tensor([0.5, 1.0])


def buffer(capacity):
    return ReplayBuffer(capacity, 1, 1, 2, torch.device("cpu"))


def rollout(first, flags):
    """`flags` has a word for each step and a letter for each environment: t terminates, c cuts, b does both.

    Decisions are numbered from `first`. Each observes and earns its number, costs 1, and leads to its number + 0.5.
    """
    letters = [list(word) for word in flags.split()]
    number = first + torch.arange(len(letters) * len(letters[0])).view(len(letters), -1, 1).float()
    return SimpleNamespace(
        inputs=SimpleNamespace(mask=None),
        **dict.fromkeys(("final_mask", "budget", "final_budget", "scenario")),
        observation=number,
        action=-number,
        reward=number,
        cost=torch.ones_like(number),
        final_observation=number + 0.5,
        terminated=tensor([[letter in "tb" for letter in row] for row in letters]),
        truncated=tensor([[letter in "cb" for letter in row] for row in letters]),
        length=torch.ones(number.shape[:2], dtype=torch.long),
    )


def contents(replay, n_step=1):
    """By decision: (return, cost, the reward's discount, the observation bootstrapped from)."""
    drawn = replay.sample(1, Sampling(500, 1, n_step), GAMMA, torch.Generator().manual_seed(0))
    assert torch.equal(drawn.action, -drawn.observation)
    rows = torch.cat([drawn.observation, drawn.terms, drawn.discount[..., :1], drawn.next_observation], -1)[0]
    return {int(number): tuple(rest) for number, *rest in rows.tolist()}


def test_recency_favours_the_newest_rows_even_after_the_buffer_wraps():
    replay = buffer(70)
    for first in range(0, 100, 10):
        replay.add(rollout(first, "." * 10), False)
    drawn = replay.sample(1, Sampling(20_000, 1, 1, recency=5), GAMMA, torch.Generator().manual_seed(0)).observation
    assert (drawn.min(), drawn.max()) == (30, 99)
    assert float((drawn >= 90).float().mean()) == pytest.approx(0.514, abs=0.015)  # (1 − e^(−5/7)) / (1 − e^−5)


def test_only_termination_stops_the_bootstrap_and_it_wins_over_truncation():
    replay = buffer(9)
    replay.add(rollout(0, ".tcb"), False)
    assert contents(replay) == {0: (0, 1, 0.5, 0.5), 1: (1, 1, 0, 1.5), 2: (2, 1, 0.5, 2.5), 3: (3, 1, 0, 3.5)}


def test_n_step_returns_follow_one_environment_across_rollouts_and_stop_with_its_episode():
    replay = buffer(99)
    replay.add(rollout(0, "... .tc"), False)
    replay.add(rollout(6, "..."), True)
    found = contents(replay, 3)
    assert found[0] == (0 + 3 / 2 + 6 / 4, 3, 0.125, 6.5)
    assert found[1] == (1 + 4 / 2, 2, 0, 4.5)
    assert found[2] == (2 + 5 / 2, 2, 0.25, 5.5)
    assert found[6] == (6, 1, 0.5, 6.5)  # What follows has not happened yet.


def test_a_return_does_not_cross_into_environments_that_were_reset():
    replay = buffer(99)
    replay.add(rollout(0, ".."), False)
    replay.add(rollout(2, ".."), False)
    assert contents(replay, 2)[0] == (0, 1, 0.5, 0.5)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.lists(st.lists(st.text("...tc", min_size=2, max_size=2), min_size=1), min_size=1))
def test_a_ring_holds_the_newest_rows_as_a_larger_buffer_does_and_survives_saving(capacity, rollouts):
    ring, whole = buffer(capacity), buffer(10_000)
    for steps in rollouts:
        saved, restored = io.BytesIO(), buffer(capacity)
        torch.save(ring.state_dict(), saved)
        restored.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        ring, added = restored, rollout(whole.added, " ".join(steps))
        ring.add(added, True)
        whole.add(added, True)
    whole.held = min(whole.held, capacity)
    assert contents(ring, 3) == contents(whole, 3)
    assert sorted(contents(ring)) == list(range(whole.added))[-capacity:]


def test_a_saved_buffer_takes_room_only_for_what_it_holds():
    replay, saved = buffer(1_000_000), io.BytesIO()
    replay.add(rollout(0, "...."), False)
    torch.save(replay.state_dict(), saved)
    assert saved.tell() < 10_000


@pytest.mark.parametrize(("capacity", "kept"), [(2, [4, 5]), (9, [2, 3, 4, 5])])
def test_a_buffer_of_another_size_takes_the_newest_rows(capacity, kept):
    replay, other = buffer(4), buffer(capacity)
    replay.add(rollout(0, ".. .. .."), False)
    other.load_state_dict(replay.state_dict())
    assert sorted(contents(other)) == kept


def test_fractions_of_an_update_carry_over():
    schedule = Schedule.starting(10, 100, warm=False)
    assert [schedule.earn(steps, 0.75) for steps in range(0, 50, 10)] == [0, 0, 1, 1, 1]


def test_a_warm_up_as_long_as_the_run_is_refused():
    with pytest.raises(SettingError, match=r"warmup_steps \(100\) leaves none of total_steps \(100\)"):
        Schedule.starting(100, 100, warm=False)
