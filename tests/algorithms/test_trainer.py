"""Life under a Lightning Trainer."""

import csv

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import lit_saferl
from lit_saferl.errors import SettingError
from tests.algorithms.envs import Counter, Noise
from tests.algorithms.runs import GRU, TINY, fit, make, play, quiet_trainer, weights


def test_a_stock_trainer_runs_to_the_budget_and_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    algorithm = make("PPOLag", Noise)
    trainer = lightning.Trainer(accelerator="cpu")
    trainer.fit(algorithm)
    assert algorithm.steps == 96
    assert trainer.max_epochs == -1  # Not Lightning's 1,000.
    [path] = tmp_path.rglob("*.ckpt")
    assert torch.equal(weights(lit_saferl.load(path)), weights(algorithm.policy))


def test_logs_are_on_an_axis_of_environment_steps(tmp_path):
    fit(make("PPOLag", Noise), logger=CSVLogger(tmp_path, name="", version=""))
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert [row["step"] for row in rows] == ["32", "64", "96"]


def test_model_checkpoint_keeps_the_epoch_with_the_best_metric(tmp_path):
    best = ModelCheckpoint(tmp_path, "{epoch}", monitor="Metrics/EpRet", mode="max")
    returns = [row["Metrics/EpRet"] for row in fit(make("CPO", Noise), best, enable_checkpointing=True).rows]
    assert best.best_model_path.endswith(f"epoch={returns.index(max(returns))}.ckpt")


def test_early_stopping_ends_the_run():
    algorithm = make("PPO", Counter, total_steps=3200)
    fit(algorithm, EarlyStopping("Metrics/EpRet", mode="max", patience=2))
    assert algorithm.steps == 96  # The return never changes.


def test_a_monitor_works_before_any_episode_has_ended():
    algorithm = make("PPO", Counter, env_kwargs={"length": 20})
    rows = fit(algorithm, EarlyStopping("Metrics/EpCost", patience=9)).rows
    assert [row.get("Metrics/EpCost") for row in rows] == [None, None, 20]


@pytest.mark.parametrize(("budget", "steps"), [(76, [32, 76]), (84, [32, 64, 84]), (1, [4])])
@pytest.mark.filterwarnings("ignore:No episode ended")
def test_the_last_rollout_is_fitted_to_the_budget(budget, steps):
    assert [row["TotalEnvSteps"] for row in fit(make("PPOLag", Noise, total_steps=budget)).rows] == steps


@pytest.mark.parametrize("failure", ["none", "environment", "callback", "setting"])
def test_environments_are_closed_however_the_run_ends(failure):
    opened = []

    class Watched(Counter):
        def __init__(self):
            super().__init__()
            self.closed = False
            opened.append(self)

        def step(self, action):
            if failure == "environment" and self.t == 2:
                raise RuntimeError("broken")
            return super().step(action)

        def close(self):
            self.closed = True

    class Failing(lightning.Callback):
        def on_train_epoch_end(self, trainer, algorithm):
            if failure == "callback":
                raise RuntimeError("broken")

    algorithm = make("PPOLag", Watched, cost_limit=[1, 1] if failure == "setting" else 1)
    if failure == "none":
        fit(algorithm)
    else:
        with pytest.raises(Exception, match=r"broken|cost_limit"):
            fit(algorithm, Failing())
    assert [env.closed for env in opened] == [True] * 4


def test_unseeded_algorithms_differ_until_torch_is_seeded():
    def seeds():
        return [lit_saferl.PPO("Cruise-v0").seed for _ in range(3)]

    torch.manual_seed(2**63 + 1)  # As in a new process.
    assert len(set(drawn := seeds())) == 3
    torch.manual_seed(2**63 + 1)
    assert seeds() == drawn
    torch.manual_seed(7)
    assert seeds() == [7, 7, 7]


def test_the_seed_decides_the_run_and_the_global_stream_is_untouched():
    def trained(seed):
        algorithm = make("PPOLag", Noise, seed=seed, total_steps=32)
        fit(algorithm)
        return weights(algorithm)

    state = torch.get_rng_state()
    first = trained(5)
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert torch.equal(trained(5), first)
    assert not torch.equal(trained(6), first)


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("PPOLag", {}), ("CPO", {}), ("PPOSaute", {"memory": GRU}), ("FOCOPS", {"env_kwargs": {"action": "masked"}})],
)
def test_other_precisions_train_every_layer_and_reload(name, settings, precision, tmp_path):
    algorithm = make(name, Noise, **settings)
    before = [parameter.detach().clone() for parameter in algorithm.actor.parameters()]
    fit(algorithm, precision=precision, save=tmp_path / "run.ckpt")
    for old, new in zip(before, algorithm.actor.parameters(), strict=True):
        assert new.dtype == (torch.float64 if precision == "64-true" else torch.float32)
        assert not torch.equal(old.to(new), new)
    env = Noise(**settings.get("env_kwargs", {}))
    assert play(lit_saferl.load(tmp_path / "run.ckpt"), env) == play(algorithm.policy, env)


def test_mixed_precision_sees_the_weights_change_within_an_update():
    # With discrete actions only the layers can move the policy, and autocast may cache their half-precision copies.
    [row] = fit(make("PPO", Noise, env_kwargs={"action": "discrete"}, total_steps=32), precision="bf16-mixed").rows
    assert row["Train/KL"] > 1e-5


def test_half_precision_weights_are_refused():
    with pytest.raises(SettingError, match="32-true"):
        quiet_trainer(precision="bf16-true").fit(make("PPOLag", Noise))


@pytest.mark.parametrize(("decay", "rates"), [(True, [0.03, 0.02, 0.01]), (False, [0.03, 0.03, 0.03])])
def test_learning_rates_fall_linearly(decay, rates):
    optimization = {"decay": decay, "batch_size": 16, "brake": False}
    algorithm = make("PPO", Noise, actor={**TINY, "lr": 0.03}, critic={**TINY, "lr": 0.06}, optimization=optimization)
    assert [row["Train/LR"] for row in fit(algorithm).rows] == pytest.approx(rates)
    assert [group["lr"] for group in algorithm.optimizer.adam.param_groups] == pytest.approx([rates[2], 2 * rates[2]])


@pytest.mark.parametrize("name", ["PPO", "TRPO"])
def test_annealed_noise_follows_its_schedule_and_is_not_learned(name):
    rows = fit(make(name, Noise, exploration={"initial_std": 0.7, "final_std": 0.1, "entropy_bonus": 1.0})).rows
    assert [row["Train/PolicyStd"] for row in rows] == pytest.approx([0.7, 0.5, 0.3])


def test_reward_weights_that_a_callback_sets_reach_metrics_and_learning():
    class Reweigh(lightning.Callback):
        def on_train_start(self, trainer, algorithm):
            algorithm.reward_weights = [0.0, 2.0]

    settings = {"env_kwargs": {"rewards": 2}, "total_steps": 32}
    changed, given, other = (make("PPO", Noise, reward_weights=each, **settings) for each in ([1, 0], [0, 2], [1, 0]))
    [row] = fit(changed, Reweigh()).rows
    fit(given)
    fit(other)
    assert row["Metrics/EpRet"] == pytest.approx(-2 * row["Metrics/EpRet/0"])
    assert torch.equal(weights(changed), weights(given))
    assert not torch.equal(weights(changed.actor), weights(other.actor))


def test_a_multiplier_at_its_cap_is_noted():
    algorithm = make("PPOLag", Counter, lagrange={"lr": 1.0, "max": 0.5})
    fit(algorithm)
    assert "cap" in algorithm.notes()[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost_limt": 1}, "Did you mean cost_limit"),
        ({"gamma": 0.9}, "Did you mean advantage.gamma"),
        ({"ppo": {"clp": 0.1}}, "Did you mean clip"),
        ({"ppo": 0.1}, "ppo must be a Clipping"),
        ({"cost_limit": -1}, "cost_limit must be"),
        ({"total_steps": 1.5}, "total_steps must be a whole"),
        ({"optimization": {"batch_size": 33}}, "larger than rollout.size"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, message):
    with pytest.raises(SettingError, match=message):
        make("PPOLag", Noise, **settings)


def test_fitting_a_finished_algorithm_says_that_nothing_is_left():
    algorithm = make("PPOLag", Counter, total_steps=32)
    fit(algorithm)
    with pytest.warns(UserWarning, match="Nothing is left to train"):
        assert fit(algorithm).rows == []


def test_testing_returns_its_metrics_and_logs_them_at_the_step_count(tmp_path):
    algorithm = make("PPOLag", Counter, total_steps=32)
    fit(algorithm)
    [metrics] = quiet_trainer(logger=CSVLogger(tmp_path, name="", version="")).test(algorithm, verbose=False)
    assert (metrics["Metrics/TestEpRet"], metrics["Metrics/TestEpCost"]) == (1 + 2 + 3 + 4, 4)
    [row] = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert (row["step"], float(row["Metrics/TestEpCost"])) == ("32", 4)


def test_eval_env_gets_no_env_kwargs_even_when_it_is_the_same_class():
    algorithm = make("PPOLag", Counter, env_kwargs={"length": 2}, eval_env=Counter)
    assert algorithm.evaluate(1).lengths.tolist() == [4]


def test_a_mask_under_gymnasiums_spelling_is_pointed_out_before_training():
    algorithm = lit_saferl.PPO("Taxi-v4", cost_fn=lambda *step: 0.0, num_envs=2, total_steps=8, max_episode_steps=2)
    with pytest.warns(UserWarning, match="ActionMaskToInfo"):
        lightning.Trainer(logger=False, enable_checkpointing=False).fit(algorithm)


@pytest.mark.parametrize(("brake", "rates"), [(True, [0.01, 0.005, 0.0025]), (False, [0.01] * 3)])
def test_an_overshoot_slows_the_actor_alone_and_a_resumed_run_remembers_it(brake, rates, tmp_path):
    settings = {"optimization": {"batch_size": 16, "target_kl": 1e-12, "decay": False, "brake": brake}}
    rows = fit(make("PPOLag", Noise, **settings), save=tmp_path / "a.ckpt", max_epochs=2).rows
    resumed = make("PPOLag", Noise, **settings)
    rows += fit(resumed, resume=tmp_path / "a.ckpt").rows
    assert [row["Train/LR"] for row in rows] == pytest.approx(rates)
    assert [group["lr"] for group in resumed.optimizer.adam.param_groups] == pytest.approx([rates[-1], 0.01, 0.01])
