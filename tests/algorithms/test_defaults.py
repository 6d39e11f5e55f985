"""The defaults that a run takes from its budget and from what it measures."""

import math

import gymnasium
import lightning
import numpy as np
import pytest
import torch

import lit_saferl
from benchmarks.outside.toys import LateCost, LinearReward
from lit_saferl.algorithms import defaults
from lit_saferl.algorithms.defaults import TaskProfile
from lit_saferl.experience.episodes import Payments
from lit_saferl.functional.batches import Inputs
from lit_saferl.nets.mlp import MLP, Network
from lit_saferl.nets.trunk import NetworkSpec, Trunk
from lit_saferl.spaces import ObservationCodec
from tests.algorithms.envs import Counter, Noise
from tests.algorithms.runs import fit, make


@pytest.mark.parametrize(
    ("settings", "size", "envs"),
    [
        ({"total_steps": 1e4}, 256, 4),
        ({"total_steps": 5e5}, 2048, 16),
        ({"total_steps": 1e9}, 16384, 128),
        ({"total_steps": 2e6, "action_repeat": 4}, 2048, 16),
        ({"total_steps": 1e4, "optimization": {"batch_size": 1000}}, 1000, 7),
        ({"total_steps": 1e4, "workers": 6}, 256, 6),
        ({"total_steps": 1e4, "rollout": {"size": 512}}, 512, 32),
    ],
)
def test_sizes_follow_the_budget_and_yield_to_settings(settings, size, envs):
    algorithm = lit_saferl.PPOLag("Cruise-v0", **settings)
    assert (algorithm.rollout_size, algorithm._env_count()) == (size, envs)


@pytest.mark.parametrize(
    ("episode", "hold", "payments", "horizons"),
    [
        (50, 1, Payments(), [100, 20, 100, 20]),
        (600, 4, Payments(), [200, 40, 200, 40]),
        (10_000, 1, Payments(), [333, 20, 333, 20]),
        (1000, 1, Payments(survival=True), [100, 20, 100, 20]),
        (200, 1, Payments(late_cost=1), [100, 20, 500, 420]),
    ],
)
def test_discounts_follow_the_episodes(episode, hold, payments, horizons):
    chosen = defaults.advantages(lit_saferl.Advantages(), task := TaskProfile(horizon=episode, payments=payments), hold)
    found = chosen.gamma, chosen.lam, chosen.cost_gamma, chosen.cost_lam
    assert [1 / (1 - each) for each in found] == pytest.approx(horizons)
    assert defaults.advantages(lit_saferl.Advantages(gamma=0.5), task, hold).gamma == 0.5


class Falling(Counter):
    """Earns 1 a step until it falls, after 3 or 9 steps. The fall earns `last`."""

    def __init__(self, last):
        super().__init__(terminated=True)
        self.last = last

    def reset(self, *, seed=None, options=None):
        self.length = 12 - self.length if self.length in (3, 9) else 9
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, fell, truncated, info = super().step(action)
        return observation, self.last if fell else 1.0, fell, truncated, info


@pytest.mark.parametrize(("last", "survival"), [(0.0, True), (100.0, False), (-100.0, False)])
def test_a_survival_task_is_told_from_one_with_a_goal_or_a_crash(last, survival):
    algorithm = make("PPO", Falling, env_kwargs={"last": last})
    fit(algorithm)
    assert algorithm.episodes.payments((1.0,)).survival is survival


def test_a_cost_paid_at_the_end_gets_rollouts_that_reach_it():
    algorithm = lit_saferl.PPOLag(LateCost, cost_limit=40, total_steps=4000, seed=0)
    lengths = [len(rollout.length) for rollout in fit(algorithm).rollouts]
    assert (lengths[0], lengths[4], algorithm.steps) == (64, 256, 4000)
    assert algorithm.estimator.settings.cost_lam > 0.997 > algorithm.estimator.settings.lam


def test_enforcing_the_limit_from_the_first_step_spends_less_cost():
    spent = {}
    for grace in 0, 0.2:
        algorithm = lit_saferl.PPOLag(LinearReward, cost_limit=1, total_steps=12_000, seed=0, target={"grace": grace})
        rows = fit(algorithm).rows
        assert (rows[1]["Metrics/CostTarget"] < 1) is (grace == 0)
        assert algorithm.evaluate(2).costs.mean() <= 1
        assert rows[-1]["Metrics/TotalCost"] == algorithm.episodes.total[1]
        spent[grace] = rows[-1]["Metrics/TotalCost"]
    assert spent[0] < 0.7 * spent[0.2]


def test_a_mean_action_stays_where_samples_can_still_move_it():
    means = {}
    for penalty in 0, 1:
        exploration = {"bounds_penalty": penalty, "initial_std": 1, "final_std": 1}
        algorithm = make("PPO", LinearReward, total_steps=3200, exploration=exploration)
        fit(algorithm)
        means[penalty] = algorithm.actor(Inputs(torch.zeros(1, 1))).mean.item()
    assert 1 < means[1] < 2.2 < means[0]


def test_a_large_one_hot_observation_is_looked_up_with_the_same_result():
    trunk = Trunk(ObservationCodec(gymnasium.spaces.Discrete(300)).actor_view, 2, NetworkSpec(Network(hidden=(5, 4))))
    rows = torch.eye(300)[np.random.default_rng(0).integers(300, size=200)]
    looked_up, multiplied = trunk(Inputs(rows))[0], trunk.mlp(rows)
    assert trunk.mlp.one_hot
    torch.testing.assert_close(looked_up, multiplied)
    gradients = [torch.autograd.grad(each.square().sum(), list(trunk.parameters())) for each in (looked_up, multiplied)]
    torch.testing.assert_close(*gradients)


def test_the_noise_ends_under_its_ceiling():
    frozen = {"hidden": (8,), "lr": 0.0}  # Only the schedule can then move the standard deviation.
    exploration = {"initial_std": 1, "final_max_std": 0.1}
    rows = fit(make("PPO", Noise, total_steps=128, actor=frozen, exploration=exploration)).rows
    # The ceiling is 0.1 + 2.5 (1 − progress)².
    assert [row["Train/PolicyStd"] for row in rows] == pytest.approx([1, 1, 0.725, 0.25625])
    unbounded = make("PPO", Noise, total_steps=128, actor=frozen, exploration={**exploration, "final_max_std": None})
    assert fit(unbounded).rows[-1]["Train/PolicyStd"] == 1


@pytest.mark.parametrize(("limit", "std"), [(1, 0.5), (100, 0.001)])
def test_the_noise_has_a_floor_only_while_the_limit_is_lifted(limit, std):
    class Collapse(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            algorithm.actor.log_std.data.fill_(math.log(0.001))

    algorithm = make("PPOLag", Counter, cost_limit=limit, total_steps=640, actor={"hidden": (8,), "lr": 0.0})
    # The third rollout begins halfway through the grace period.
    assert fit(algorithm, Collapse(), max_epochs=3).rows[-1]["Train/PolicyStd"] == pytest.approx(std)


def test_holds_double_while_the_cost_is_stuck_in_the_first_half_of_a_run():
    task = TaskProfile(horizon=1000, steps_to_change=8, multiplier=20, progress=0.4)
    tasks = task, task._replace(multiplier=5), task._replace(progress=0.5)
    assert [defaults.on_policy_hold(lit_saferl.Exploration(), each) for each in tasks] == [8, 4, 4]


@pytest.mark.parametrize(("name", "part"), [("PPOLag", "optimization"), ("SACLag", "learning")])
@pytest.mark.parametrize(("share", "rows"), [(0.75, 7 * 32), (1, 8 * 32)])
def test_the_normaliser_is_frozen_late_in_the_run(name, part, share, rows):
    small = {"cost_limit": 1, "total_steps": 256, "num_envs": 4, "rollout": {"size": 32}}
    warmup = {"replay": {"warmup_steps": 32}} if name == "SACLag" else {}
    fit(algorithm := getattr(lit_saferl, name)(Noise, **small, **warmup, **{part: {"freeze_normalizer": share}}))
    assert algorithm.policy.normalizer.moments.count == rows


@pytest.mark.parametrize("name", ["PPOLag", "SACLag", "CCEPETS"])
def test_the_total_cost_counts_every_step_of_training(name):
    # Each step costs 1, also in the episodes that staggering cuts short or that never end.
    rows = fit(make(name, Counter, env_kwargs={"length": 5}, max_episode_steps=5)).rows
    assert [row["Metrics/TotalCost"] for row in rows] == [32, 64, 96]


@pytest.mark.parametrize(
    ("settings", "change", "episode", "decisions", "ratio", "n_step"),
    [
        ({}, 10, 1000, 1e6, 0.04, 20),
        ({}, 10, 1000, 1e7, 0.0125, 20),
        ({}, 10, 1000, 3e4, 0.25, 1),
        ({}, 10, 50, 1e6, 0.05, 5),
        ({}, 0.9, 1000, 1e6, 0.25, 1),
        ({}, 10, 1000, 1e5, 0.25, 1),
        ({}, 1.2, 1000, 1e6, 0.25, 1),
        ({"n_step": 2}, 10, 1000, 1e5, 0.25, 2),
        ({"n_step": 1}, 10, 1000, 1e6, 0.25, 1),
        ({"update_ratio": 1, "n_step": 3}, 10, 1000, 1e6, 1, 3),
    ],
)
def test_replay_takes_longer_returns_and_fewer_updates_only_in_a_long_run_on_a_slow_task(
    settings, change, episode, decisions, ratio, n_step
):
    task = TaskProfile(decisions, horizon=episode, steps_to_change=change)
    found = defaults.sampling(lit_saferl.Replay(**settings), task)
    assert (found.update_ratio, found.n_step) == (pytest.approx(ratio), n_step)


@pytest.mark.parametrize(
    ("n_step", "given", "recency"), [(None, None, 0), (2, None, 0), (4, None, 2), (20, None, 5), (20, 0, 0), (1, 2, 2)]
)
def test_longer_returns_favour_newer_steps_unless_told_otherwise(n_step, given, recency):
    assert defaults.sampling(lit_saferl.Replay(n_step=n_step, recency=given), TaskProfile()).recency == recency


def test_target_networks_follow_faster_in_a_long_episode_or_a_search():
    free = lit_saferl.Learning(polyak=None)
    assert [defaults.polyak(free, length) for length in (10, 200, 5000)] == pytest.approx([0.005, 0.02, 0.1])
    assert [defaults.polyak(free, length, searching=True) for length in (10, 5000)] == [0.05, 0.1]
    assert defaults.polyak(lit_saferl.Learning(polyak=0.01), 5000, searching=True) == 0.01


def test_thousands_of_environments_do_not_narrow_the_margin():
    limit, std, target = torch.tensor([25.0]), torch.tensor([20.0]), lit_saferl.CostTarget()

    def aim(envs):
        return float(target.below(limit, std, defaults.steps_for_margin(32_000_000, envs) / 500))

    assert aim(1) == aim(128) == pytest.approx(25 - 5 / 8)
    assert aim(4096) == pytest.approx(25 - 5 / 2**0.5)


@pytest.mark.parametrize(
    ("lr", "envs", "actions", "pace"), [(None, 1024, 4, 3), (1e-3, 1024, 4, 1), (None, 512, 4, 1), (None, 1024, 8, 1)]
)
def test_a_small_actor_learns_faster_from_a_thousand_environments(lr, envs, actions, pace):
    assert defaults.actor_pace(Network(lr=lr), TaskProfile(envs=envs, actions=actions)) == pace


def test_the_critics_horizons_follow_the_episodes():
    def reward(given, episode, bonus=False):
        task = TaskProfile(horizon=episode, payments=Payments(terminal_bonus=bonus))
        return defaults.discounts(lit_saferl.Learning(gamma=given), task)[0]

    def cost(given, episode, change, late=0):
        task = TaskProfile(horizon=episode, steps_to_change=change, payments=Payments(late_cost=late))
        return defaults.discounts(lit_saferl.Learning(cost_gamma=given), task)[1]

    found = [reward(None, 1000), reward(None, 450, True), reward(None, 1000, True), reward(0.5, 1000, True)]
    assert [1 / (1 - each) for each in found] == pytest.approx([100, 150, 200, 2])
    found = [cost(None, 50, 1), cost(None, 200, 1), cost(None, 200, 10), cost(None, 200, 1, late=1), cost(0.5, 200, 1)]
    assert [1 / (1 - each) for each in found] == pytest.approx([100, 33, 50, 433, 2])
    assert cost(None, 200, 0) == 0.99
    lifted = TaskProfile(horizon=200, steps_to_change=1, limit_lifted=True)
    assert defaults.discounts(lit_saferl.Learning(cost_gamma=None), lifted)[1] == 0.99


class Drifting(gymnasium.Env):
    """Moves slowly. One episode in three costs 3 at every step, whatever the policy does."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.cost = self.np_random.uniform(-0.9, 0.9, 1), 3.0 * (self.np_random.random() < 1 / 3)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = (self.place + 0.002 * action).clip(-1, 1)
        return self.place.astype(np.float32), float(self.place[0]), False, False, {"cost": self.cost}


def replayed(**settings):
    small = {"max_episode_steps": 40, "replay": {"batch_size": 8, "update_ratio": 0.02}, "lagrange": {"lr": 1}}
    return fit(lit_saferl.SACLag(Drifting, cost_limit=1, total_steps=4000, seed=0, **small | settings)).rows


def test_a_slow_task_gets_long_returns_and_an_early_cap_on_its_multiplier(monkeypatch):
    monkeypatch.setattr(defaults, "DECISIONS_FOR_A_STEP", 100)
    rows = replayed()
    early = [row for row in rows if 600 < row["TotalEnvSteps"] < 1800]
    assert {row["Train/NStep"] for row in early} == {4}
    assert max(row["Metrics/LagrangeMultiplier"] for row in early) == 0.8
    assert rows[-1]["Metrics/LagrangeMultiplier"] > 4
    assert rows[-1]["Train/NStep"] == 4
    strict = replayed(target={"grace": 0})
    assert max(row["Metrics/LagrangeMultiplier"] for row in strict if row["TotalEnvSteps"] < 1800) > 2


def test_a_sharp_first_layer_is_larger_only_where_it_has_few_inputs():
    def size(inputs, init):
        return float(
            MLP(inputs, 1, Network(hidden=(128,), init=init)).linears[0].weight.detach().square().mean().sqrt()
        )

    assert size(4, "orthogonal_sharp") == pytest.approx(1)
    assert size(64, "orthogonal_sharp") == pytest.approx(size(64, "orthogonal"))
    short, long = (lit_saferl.SACLag("Cruise-v0", total_steps=steps) for steps in (3e4, 1e5))
    for algorithm, sharp in (short, False), (long, True):
        algorithm.setup("policy")
        assert bool(algorithm.learner.critics.stack.weights[0].std() > 0.9) == sharp


@pytest.mark.parametrize(
    ("env", "steps", "given", "rate"),
    [
        ("Cruise-v0", 2e4, None, 3e-3),
        ("Cruise-v0", 1.5e5, None, 2e-3),
        ("Cruise-v0", 1e6, None, 1e-3),
        ("Courier-v0", 2e4, None, 1e-3),
        ("Cruise-v0", 2e4, 0.0, 0),
    ],
)
def test_critics_learn_faster_in_a_short_run_with_continuous_actions(env, steps, given, rate):
    algorithm = lit_saferl.SACLag(env, total_steps=steps, critic={"lr": given})
    algorithm.setup("policy")
    algorithm.configure_optimizers()
    assert algorithm.learner.optimizer.rates["critics"] == pytest.approx(rate)


def test_only_the_longest_returns_hold_their_noise_for_half_their_length():
    holds = [defaults.off_policy_hold(lit_saferl.Replay(), n_step) for n_step in (1, 7, 15, 16, 20)]
    assert holds == [1, 1, 3, 8, 10]


@pytest.mark.parametrize(("n_step", "hold"), [(None, 8), (16, 1)])
def test_replay_holds_its_noise_where_it_chose_long_returns(monkeypatch, n_step, hold):
    monkeypatch.setattr(defaults, "DECISIONS_FOR_A_STEP", 10)
    settings = {"max_episode_steps": 160, "replay": {"batch_size": 8, "update_ratio": 0.002, "n_step": n_step}}
    blocks = fit(lit_saferl.TD3(Drifting, cost_limit=1, total_steps=2000, seed=0, **settings)).rollouts
    changes = blocks[2].rollout.action[:33].diff(dim=0).abs() > 0.01
    assert changes.float().mean().item() == pytest.approx(1 / hold, abs=0.05)


@pytest.mark.parametrize(("actions", "steps", "hold", "bonus"), [(3, 128, 8, 0.01), (6, 32, 4, 0.0025)])
def test_many_actions_get_smaller_rollouts_shorter_holds_and_less_entropy(actions, steps, hold, bonus):
    env = type("Limbs", (Drifting,), {"action_space": gymnasium.spaces.Box(-1, 1, (actions,))})
    env.step = lambda self, action: Drifting.step(self, action[:1])
    algorithm = lit_saferl.PPOLag(env, cost_limit=1, max_episode_steps=1000, total_steps=1e7)
    [rollout] = fit(algorithm, max_epochs=1).rollouts
    assert rollout.action.shape == (steps, 128, actions)
    task = TaskProfile(actions=actions, horizon=1000, steps_to_change=8)
    assert defaults.on_policy_hold(algorithm.exploration, task) == hold
    assert defaults.entropy_bonus(algorithm.exploration, task, discrete=False) == pytest.approx(bonus)


@pytest.mark.parametrize(
    ("envs", "decisions", "actions", "steps", "rows", "hidden"),
    [(4096, 3e7, 4, 24, 24576, (128, 128)), (4096, 1.5e7, 12, 24, 24576, (512, 256, 128)), (256, 2e5, 1, 8, 512, None)],
)
def test_on_policy_sizes_follow_the_number_of_environments(envs, decisions, actions, steps, rows, hidden):
    task = TaskProfile(decisions, envs, actions=actions, horizon=1000, episode_length=1000, steps_to_change=20)
    assert defaults.rollout_length(task, defaults.rollout_size(decisions)) == steps
    assert steps * envs / defaults.minibatches(None, steps * envs, 1, envs) == rows
    assert (defaults.hidden_layers(envs, actions), defaults.on_policy_hold(lit_saferl.Exploration(), task)) == (
        hidden,
        1,
    )


@pytest.mark.parametrize(
    ("envs", "decisions", "updates", "batch"), [(4096, 3e7, 8, 4096), (4096, 1e5, 64, 2048), (64, 1e5, 16, 128)]
)
def test_many_environments_get_few_large_updates_for_each_step(envs, decisions, updates, batch):
    found = defaults.sampling(lit_saferl.Replay(), TaskProfile(decisions, envs, horizon=500, steps_to_change=20))
    assert (found.update_ratio * envs, found.batch_size) == (updates, batch)
    assert found.n_step <= 3


@pytest.mark.parametrize(
    ("space", "settings", "widths"),
    [
        (gymnasium.spaces.Discrete(500), {}, (64, 64)),
        (gymnasium.spaces.Discrete(500), {"memory": {"cell": "gru"}}, (128, 128)),
        (gymnasium.spaces.MultiDiscrete([250, 250]), {}, (128, 128)),
    ],
)
def test_on_policy_networks_stay_narrow_where_they_look_up_a_state(space, settings, widths):
    def env():
        return gymnasium.wrappers.TransformObservation(Noise(), lambda _: space.sample(), space)

    algorithm = lit_saferl.PPOLag(env, cost_limit=1, **settings)
    algorithm.setup("policy")
    assert {each.mlp.widths for each in (algorithm.actor.trunk, *algorithm.critics.trunks)} == {widths}
