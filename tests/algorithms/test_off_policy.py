import math

import pytest
import torch

import lit_saferl
from lit_saferl.callbacks import Checkpoints, Evaluation
from lit_saferl.checkpoints import read_checkpoint
from lit_saferl.errors import CheckpointError, SettingError
from lit_saferl.functional.batches import Inputs
from tests.algorithms.envs import OBSERVATIONS, Counter, Noise, Squash
from tests.algorithms.runs import fit, make, play, weights


@pytest.mark.parametrize(("terminated", "truncated"), [(True, False), (False, True), (True, True)])
def test_replay_holds_raw_steps_with_their_true_last_observation(terminated, truncated):
    ends = {"length": 5, "terminated": terminated, "truncated": truncated}
    learning = {"gamma": 0.5, "cost_gamma": 0.25}
    blocks = fit(
        make("SACLag", Counter, env_kwargs=ends, learning=learning, replay={"batch_size": 64, "n_step": 1})
    ).rollouts
    # The observation persists between blocks.
    assert [block.rollout.observation[0, 0].item() for block in blocks] == [0, 8 % 5, 16 % 5]
    drawn = blocks[-1].samples
    step = drawn.observation + 1
    assert set(step.flatten().tolist()) == {1, 2, 3, 4, 5}
    assert torch.equal(drawn.next_observation, step)
    assert torch.equal(drawn.terms, torch.cat([step, torch.ones_like(step)], -1))
    assert torch.equal(drawn.discount, torch.tensor([0.5, 0.25]) * ~((step == 5) & terminated))


def test_warm_up_is_uniform_in_each_environment_and_makes_no_update():
    algorithm = make("DDPG", Noise, total_steps=2032, rollout={"size": 2000}, replay={"warmup_steps": 2000})
    recorder = fit(algorithm)
    actions = recorder.rollouts[0].rollout.action.flatten(1)
    assert (torch.corrcoef(actions.T) - torch.eye(8)).abs().max() < 0.15
    assert torch.histc(actions, 4, -1, 1).tolist() == pytest.approx([1000] * 4, abs=100)
    assert [row["Train/Updates"] for row in recorder.rows] == [0, 8]


@pytest.mark.parametrize(("ratio", "updates"), [(0.1, 6), (2, 128)])
def test_one_setting_gives_the_updates_for_each_decision(ratio, updates):
    algorithm = make("TD3", Noise, replay={"update_ratio": ratio})
    assert fit(algorithm).rows[-1]["Train/Updates"] == updates
    steps = {
        name: algorithm.learner.optimizer.adam.state[v]["step"]
        for name, v in algorithm.learner.optimizer.vectors.items()
    }
    assert steps == {"critics": updates, "actor": updates // 2}


def test_exploration_fades_but_the_trained_policy_keeps_its_own():
    still = {"hidden": (8,), "lr": 0}
    algorithm = make("DDPG", Noise, actor=still, total_steps=2000, rollout={"size": 400}, replay={"update_ratio": 0.01})
    spreads = [block.rollout.action.std().item() for block in fit(algorithm).rollouts]
    assert (spreads[1], spreads[-1]) == pytest.approx((0.3, 0.06), rel=0.15)
    assert algorithm.actor.noise_share == 1


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_every_observation_space_trains_and_reloads(observation, tmp_path):
    algorithm = make("SACLag", Noise, env_kwargs={"observation": observation})
    fit(algorithm, save=tmp_path / "run.ckpt")
    env = Noise(observation)
    assert play(lit_saferl.load(tmp_path / "run.ckpt"), env) == play(algorithm.policy, env)


def test_a_users_encoder_learns_in_the_actor_and_the_critics_and_its_target_follows():
    algorithm = make("TD3Lag", Noise, env_kwargs={"observation": "dict"}, encoder=Squash)
    encoders = (
        algorithm.actor.trunk.encoder,
        algorithm.learner.critics.encoder,
        algorithm.learner.target_critics.encoder,
    )
    before = [weights(encoder) for encoder in encoders]
    fit(algorithm)
    assert not any(torch.equal(weights(encoder), each) for encoder, each in zip(encoders, before, strict=True))


def test_a_change_of_reward_weights_reaches_the_steps_already_in_replay():
    algorithm = make("SAC", Noise, env_kwargs={"rewards": 2}, reward_weights=[1, 0])
    samples = fit(algorithm).rollouts[-1].samples
    before = algorithm.learner._preprocess(
        samples, algorithm.policy.normalizer, torch.tensor(algorithm.reward_weights)
    ).terms
    algorithm.reward_weights = [0, 1]
    assert before.abs().min() > 0
    assert torch.equal(
        algorithm.learner._preprocess(
            samples, algorithm.policy.normalizer, torch.tensor(algorithm.reward_weights)
        ).terms,
        -before,
    )


def test_discrete_actions_are_refused_with_the_algorithms_that_take_them():
    with pytest.raises(SettingError, match=r"TD3Lag needs continuous .* not Discrete\(3\).*SACLag.*PPOLag"):
        fit(make("TD3Lag", Noise, env_kwargs={"action": "discrete"}))


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    algorithm = make("SAC", Noise, total_steps=10**13, replay={"size": 10**12})
    # A row is 3 + 2 + 2 + 3 floats, a flag and two integers: 49 bytes.
    with pytest.raises(SettingError, match=r"needs 45,634.8 GiB .* Lower replay.size to under [\d,]+\."):
        fit(algorithm)
    assert algorithm.steps == 0


def test_the_critics_prediction_of_episode_cost_is_logged_beside_the_measured_one():
    learning = {"cost_gamma": 0.5, "polyak": 0.2}
    algorithm = make("DDPGLag", Counter, total_steps=640, cost_limit=9, learning=learning, replay={"update_ratio": 0.5})
    row = fit(algorithm).rows[-1]
    assert row["Metrics/EpCost"] == 4
    assert row["Metrics/PredictedEpCost"] == pytest.approx(4, rel=0.05)


def test_the_multiplier_moves_once_for_each_fresh_episodes_worth_of_steps():
    steady = {"lagrange": {"rule": "relative", "lr": 0.1, "damping": 0}, "target": {"grace": 0}}
    settings = {"num_envs": 1, "rollout": {"size": 5}, "total_steps": 100, **steady}
    algorithm = make("SACLag", Counter, env_kwargs={"length": 20}, replay={"warmup_steps": 0}, **settings)
    multipliers = [row["Metrics/LagrangeMultiplier"] for row in fit(algorithm).rows]
    assert multipliers == pytest.approx([0.3 * (steps // 20) for steps in range(5, 101, 5)])


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
@pytest.mark.parametrize("name", ["TD3Lag", "SACPID"])
def test_other_precisions_train(name, precision):
    algorithm = make(name, Noise)
    before = weights(algorithm.actor)
    rows = fit(algorithm, precision=precision).rows
    assert all(math.isfinite(value) for row in rows for value in row.values())
    assert not torch.allclose(weights(algorithm.actor).float(), before)


def test_the_best_checkpoint_has_no_replay_and_resumes_by_filling_a_new_one(tmp_path):
    algorithm = make("SACLag", "Cruise-v0", total_steps=20_000, replay={"warmup_steps": 19_000}, rollout={"size": 4000})
    fit(algorithm, Evaluation(max_episodes=5), Checkpoints(tmp_path), enable_checkpointing=True)
    best, last = tmp_path / "best.ckpt", tmp_path / "last.ckpt"
    assert best.stat().st_size < last.stat().st_size / 5

    steps = read_checkpoint(best)["lit_saferl"]["steps"]
    again = lit_saferl.Algorithm.load_from_checkpoint(best, total_steps=steps + 24_000)
    before = weights(again.actor)
    with pytest.warns(UserWarning, match="no replay.*last.ckpt"):
        fit(again, resume=best)
    assert again.replay_training.buffer.held == 24_000
    assert not torch.equal(weights(again.actor), before)


@pytest.mark.parametrize("change", [{"learning": {"standardize": False}}, {"sac": {"temperature": 0.2}}], ids=str)
def test_a_setting_that_the_saved_state_depends_on_cannot_change(change, tmp_path):
    fit(make("SAC", Noise), save=tmp_path / "run.ckpt")
    with pytest.raises(CheckpointError, match="Keep the saved"):
        lit_saferl.Algorithm.load_from_checkpoint(tmp_path / "run.ckpt", **change)


@pytest.mark.parametrize(("source", "name"), [("SAC", "TD3Lag"), ("DDPG", "SACLag"), ("SAC", "SACPID")])
def test_a_warm_policy_acts_from_the_start_and_waits_for_its_critics(source, name, tmp_path):
    fit(make(source, Noise), save=tmp_path / "run.ckpt")
    saved = lit_saferl.load(tmp_path / "run.ckpt")
    algorithm = make(name, Noise, warm_start=tmp_path / "run.ckpt", seed=1, total_steps=128)
    rows = fit(algorithm, max_epochs=2).rows
    assert rows[-1]["Train/Updates"] == 8
    inputs = Inputs(torch.eye(3))
    assert torch.allclose(algorithm.actor.decide(inputs, None)[0], saved.actor.decide(inputs, None)[0], atol=1e-6)


@pytest.mark.parametrize(("every", "steps"), [(1, [8, 8]), (3, [2, 3]), (16, [0, 1])])
def test_the_multiplier_can_step_on_a_fixed_schedule(every, steps):
    # Episodes cost 5 against a limit of 1, so a step of plain ascent adds 0.25 × 4. A rollout is 8 decisions long.
    raw = {"rule": "sgd", "lr": 0.25, "damping": 0, "max": None}
    exact = {"margin": 0, "min_margin": 0, "max_margin": 0, "estimate": "episodes", "grace": 0}
    settings = {"lagrange": raw, "target": exact, "replay": {"constraint_every": every, "warmup_steps": 0}}
    algorithm = make("DDPGLag", Counter, env_kwargs={"length": 5}, rollout={"size": 32, "stagger": False}, **settings)
    rows = fit(algorithm).rows
    assert [row["Metrics/LagrangeMultiplier"] for row in rows[:2]] == pytest.approx([steps[0], sum(steps)])


def test_cost_alone_can_be_rescaled():
    algorithm = make("DDPGLag", Counter, learning={"standardize": False, "rescale_cost": True})
    fit(algorithm)
    # Every step costs 1, and a stream that never varies is measured by a quarter of its mean.
    assert algorithm.learner.units.scale.tolist() == pytest.approx([1, 0.25])


@pytest.mark.parametrize("floor_cost", [True, False])
def test_a_cost_that_is_never_negative_gets_its_floor(floor_cost):
    fit(algorithm := make("SACLag", Counter, learning={"floor_cost": floor_cost}))
    floors = algorithm.learner.floors
    assert floors[1].item() == 0 if floor_cost else floors is None


@pytest.mark.parametrize(("limit", "average", "given"), [(1, True, True), (1, False, False), (9, True, False)])
def test_the_mean_exchange_rate_is_used_only_after_a_lifted_limit(limit, average, given):
    """Every episode costs 4."""
    fit(
        algorithm := make(
            "SACLag", Counter, cost_limit=limit, total_steps=640, learning={"average_gradient_norms": average}
        )
    )
    exchange = algorithm.learner.feedback.exchange
    assert exchange.item() > 0 if given else exchange.item() == 0
