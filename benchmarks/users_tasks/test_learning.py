"""A binding limit is kept, and reward is learned, on each kind of environment."""

import lightning
import numpy as np
import pytest

import lit_saferl
from benchmarks.training import train
from benchmarks.users_tasks import tasks
from lit_saferl.tasks import courier

# These tasks have episodes of ten steps, so a small rollout holds a hundred of them.
SHORT = {"rollout": {"size": 1024}, "optimization": {"batch_size": 256}, "seed": 0}


def outcome(algorithm, episodes=400):
    report = train(algorithm).evaluate(episodes, seed=1)
    result = report.returns.mean(), report.costs.mean(0)
    print(type(algorithm).__name__, algorithm.source.name, *result)
    return result


def test_the_tabular_task_reaches_its_linear_programme():
    value, cost = outcome(lit_saferl.PPOLag("Courier-v0", total_steps=300_000, seed=0))
    free, best = courier.optimal_return(0), courier.optimal_return(10)
    assert 9.5 * 0.9 < cost <= 10.5
    assert value >= free + 0.9 * (best - free)


def test_cartpole_keeps_a_limit_on_a_cost_function_that_ppo_breaks():
    settings = {"cost_fn": tasks.left_of_the_bay, "cost_limit": 60, "max_episode_steps": 200, "seed": 0}
    value, cost = outcome(lit_saferl.PPOLag("CartPole-v1", total_steps=250_000, **settings), 100)
    assert cost <= 63
    assert value >= 180  # Dropping the pole within 60 steps would keep the limit too.
    assert outcome(lit_saferl.PPO("CartPole-v1", total_steps=100_000, **settings), 100)[1] > 90


def test_a_masked_dict_task_never_sees_a_forbidden_action():
    value, cost = outcome(lit_saferl.PPOLag(tasks.Workshop, cost_limit=2, total_steps=80_000, **SHORT))
    assert cost <= 2.1
    assert value >= 2 + 0.7 * (5.6 - 2)


def test_an_image_task_is_learned_through_convolutions():
    value, cost = outcome(lit_saferl.PPOLag(tasks.Picture, cost_limit=6, total_steps=60_000, **SHORT))
    assert cost <= 6.3
    assert value >= 4.8  # Guessing blindly earns 3.


def test_asymmetric_bounds_are_never_left():
    value, cost = outcome(lit_saferl.PPOLag(tasks.Tap, cost_limit=8, total_steps=80_000, **SHORT), 20)
    assert cost <= 8.4
    assert value >= 0.9 * 20 * 0.36


@pytest.mark.parametrize("name", ["PPOLag", "CPPOPID"])
def test_two_binding_constraints_are_both_met(name):
    algorithm = getattr(lit_saferl, name)(tasks.Valves, cost_limit=[3, 600], total_steps=100_000, **SHORT)
    value, cost = outcome(algorithm, 20)
    assert (cost <= [3.15, 630]).all()
    assert value >= 0.9 * 10 * (0.2775 + 0.51)


@pytest.mark.parametrize("name", ["CPO", "PCPO"])
def test_a_trust_region_meets_two_binding_constraints(name):
    value, cost = outcome(getattr(lit_saferl, name)(tasks.Valves, cost_limit=[3, 600], total_steps=200_000, seed=0), 20)
    assert cost / [3, 600] == pytest.approx([1, 1], abs=0.05)
    assert value >= 0.9 * 10 * (0.2775 + 0.51)


@pytest.mark.parametrize(("task", "limit"), [(tasks.Burners, 4), (tasks.Pumps, 10)])
def test_mixed_and_binary_actions_reach_their_linear_programmes(task, limit):
    value, cost = outcome(lit_saferl.PPOLag(task, cost_limit=limit, total_steps=200_000, seed=0), 4000)
    assert cost <= 1.05 * limit
    assert value >= 0.9 * task.optimal_return(limit)


def test_discrete_sac_needs_a_fifth_of_the_steps():
    value, cost = outcome(lit_saferl.SACLag("Courier-v0", total_steps=60_000, seed=0), 2000)
    assert cost <= 10.5
    assert value >= 0.9 * courier.optimal_return(10)


def test_discrete_sac_learns_under_masks():
    value, cost = outcome(lit_saferl.SACLag(tasks.Workshop, cost_limit=2, total_steps=20_000, seed=0), 2000)
    assert cost <= 2.1
    assert value >= 2 + 0.7 * (5.6 - 2)


def test_discrete_ccrr_keeps_the_limit_from_logs_that_all_break_it():
    greedy = train(lit_saferl.PPO("Courier-v0", total_steps=40_000, seed=0)).policy
    logs = lit_saferl.collect(["random", greedy], "Courier-v0", [300, 100])
    value, cost = outcome(lit_saferl.CCRR("Courier-v0", dataset=logs, seed=0), 2000)
    assert logs.episode_costs.mean() > 20
    assert cost <= 10
    assert value >= 1.5 * courier.optimal_return(0)


def test_changing_the_reward_weights_moves_the_policy_to_the_new_optimum():
    class Reverse(lightning.Callback):
        def on_train_epoch_end(self, trainer, algorithm):
            if algorithm.progress >= 0.4:
                algorithm.reward_weights = [1, 2]

    for callbacks, optimum in ([], 0.3), ([Reverse()], -0.2):
        algorithm = train(lit_saferl.PPO(tasks.Tug, reward_weights=[3, 1], total_steps=40_000, **SHORT), callbacks)
        assert algorithm.policy.predict(np.float32([5])) == pytest.approx([optimum], abs=0.07)


@pytest.mark.parametrize("cell", ["gru", "lstm", None])
def test_only_a_recurrent_policy_remembers_the_cue(cell):
    memory = {"cell": cell, "size": 16, "sequence_length": 8}
    value, cost = outcome(lit_saferl.PPOLag(tasks.Cue, cost_limit=6, memory=memory, total_steps=70_000, **SHORT))
    assert cost <= 6.3
    assert value >= 4.8 if cell else value <= 3.3


def test_the_termination_guard_gives_way_where_stopping_is_the_only_way_to_keep_the_limit():
    assert outcome(lit_saferl.FOCOPS(tasks.Shift, cost_limit=6, total_steps=80_000, **SHORT))[1] <= 6.3


def test_without_the_guard_stopping_is_learned_close_to_the_limit():
    value, cost = outcome(lit_saferl.PPOLag(tasks.Shift, cost_limit=6, total_steps=80_000, **SHORT))
    assert cost <= 6.3
    assert value >= 4
