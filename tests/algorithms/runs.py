"""Short runs of tiny algorithms."""

import lightning
import torch

import lit_saferl
from lit_saferl import LOOP, ModelBased, OffPolicy, SafeLOOP
from lit_saferl.config.catalog import ALGORITHMS

TINY = {"hidden": (8,), "activation": "tanh", "init": "orthogonal", "lr": 0.01, "weight_decay": 0.0}
GRU = {"cell": "gru", "size": 4, "sequence_length": 4}
LSTM = {**GRU, "cell": "lstm"}
BRIEF = {"batch_size": 16, "epoch_updates": 4, "model_updates": 1, "model_tolerance": 100}
FAMILIES = ["PPOLag", "SACLag", "SafeLOOP", "CCRR"]


def make(name, env, **settings):
    """By default three rollouts, each of 8 decisions in 4 environments."""
    small = {
        "cost_limit": 1.0,
        "total_steps": 96,
        "num_envs": 4,
        "seed": 0,
        "actor": TINY,
        "critic": TINY,
        "rollout": {"size": 32, "stagger": True},
    }
    kind = getattr(lit_saferl, name) if isinstance(name, str) else name
    if issubclass(kind, ModelBased):
        small["search"] = {"horizon": 3, "samples": 10, "particles": 2, "iterations": 2, **settings.pop("search", {})}
        small["ensemble"] = {"hidden": (8,), "members": 3, "elites": 2, "batch_size": 8, **settings.pop("ensemble", {})}
        if not issubclass(kind, LOOP | SafeLOOP):
            del small["actor"], small["critic"]
    if issubclass(kind, OffPolicy | ModelBased):
        small["replay"] = {"batch_size": 8, "warmup_steps": 32, **settings.pop("replay", {})}
    else:
        small["cost_critic"] = TINY
        small["optimization"] = {"passes": 2, "batch_size": 16, "target_kl": None, "decay": True}
    return kind(env, **{**small, **settings})


def make_offline(name, dataset, env=None, **settings):
    small = {"cost_limit": 2.0, "total_steps": 12, "seed": 0, "actor": TINY, "critic": TINY, "fitting": BRIEF}
    kind = getattr(lit_saferl, name) if isinstance(name, str) else name
    return kind(env, dataset=dataset, **{**small, **settings})


def make_any(name, env, dataset, total_steps=96, **settings):
    """An offline algorithm makes one update for 16 of the others' steps."""
    if ALGORITHMS[name].family == "offline":
        return make_offline(name, dataset, env, total_steps=total_steps // 16, **settings)
    return make(name, env, total_steps=total_steps, **settings)


def log_randomly(env, path):
    lit_saferl.save_dataset(lit_saferl.collect("random", env, 40, max_episode_steps=6), path)
    return path


def quiet_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(
        enable_model_summary=False, callbacks=list(callbacks), **{"accelerator": "cpu", **quiet, **options}
    )


class Recorder(lightning.Callback):
    """Keeps each epoch's rollout and row of metrics."""

    def __init__(self):
        self.rollouts, self.rows = [], []

    def on_train_batch_start(self, trainer, algorithm, batch, batch_idx):
        self.rollouts.append(batch)

    def on_train_epoch_end(self, trainer, algorithm):
        self.rows.append(dict(algorithm.metrics))


def fit(algorithm, *callbacks, save=None, resume=None, **options):
    recorder = Recorder()
    trainer = quiet_trainer(recorder, *callbacks, **options)
    trainer.fit(algorithm, ckpt_path=resume)
    if save:
        trainer.save_checkpoint(save)
    return recorder


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def tensors(batch):
    """Every number in a batch, as one vector."""
    if isinstance(batch, tuple):
        return torch.cat([tensors(each) for each in batch if each is not None])
    return batch.flatten().double()


def play(policy, env, steps=12):
    """The actions that `predict` takes, from fixed seeds."""
    observation, info = env.reset(seed=1)
    policy.reset(seed=2)
    actions = []
    for _ in range(steps):
        action = policy.predict(observation, info)
        actions.append(torch.as_tensor(action).tolist())
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            observation, info = env.reset()
            policy.reset()
    return actions
