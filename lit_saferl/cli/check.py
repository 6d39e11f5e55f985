"""`lit-saferl check`."""

import argparse
import textwrap
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_saferl.batches import Inputs
from lit_saferl.cli.dispatch import COMMANDS
from lit_saferl.cli.layers import nested, take_flags
from lit_saferl.cli.reading import read_value
from lit_saferl.config.catalog import ALGORITHMS
from lit_saferl.config.merging import merged
from lit_saferl.envs.adapter import Adapter
from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import SettingError, did_you_mean
from lit_saferl.evaluation import Report, run_episodes
from lit_saferl.evaluation.episodes import checked_episodes
from lit_saferl.evaluation.repeats import CURE
from lit_saferl.evaluation.wording import number
from lit_saferl.functional.distributions import masked_categorical
from lit_saferl.policy import Policy
from lit_saferl.spaces import ActionCodec

_OPTIONS = {
    "env": "A built-in task, Gymnasium id, or import path of a class or factory.",
    "env_kwargs": "For its constructor: a mapping, or one at a time as --env_kwargs.NAME VALUE.",
    "wrappers": "A list of import paths, or of mappings with class_path and init_args.",
    "cost_fn": "A function's import path, or a name from lit_saferl.costs followed by --cost_fn.NAME VALUE; or a list.",
    "max_episode_steps": "Truncate episodes here.",
    "cost_limit": "To compare the random policy's cost with; a built-in task brings its own.",
    "episodes": "How many to run (default 10).",
    "num_envs": "How many copies to step together (default: one for each episode, up to 10).",
    "seed": "Default 0.",
}
_SOURCE = ("env", "env_kwargs", "wrappers", "cost_fn", "max_episode_steps")


class RandomActor:
    """Uniform over a Box, or over the choices that the mask allows."""

    state_size = 0

    def __init__(self, actions: ActionCodec) -> None:
        self.actions, self.decisions = actions, 0

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, None]:
        assert generator is not None
        rows, choices = len(inputs.features), self.actions.choices
        self.decisions += rows
        if choices:
            return masked_categorical(torch.zeros(rows, sum(choices)), choices, inputs.mask).sample(generator), None
        return torch.rand(rows, self.actions.size, generator=generator) * 2 - 1, None


def run(args: Sequence[str]) -> None:
    options = _parse(args)
    source = EnvSource(**{name: options[name] for name in _SOURCE if name in options})
    episodes = checked_episodes(options.get("episodes", 10))
    with source.open(options.get("num_envs"), default_envs=min(episodes, 10)) as adapter:
        actor = RandomActor(adapter.action_codec)
        policy = Policy(adapter.observation_codec, adapter.action_codec, actor, normalize=False)
        policy.reward_weights = (1.0,) * adapter.num_rewards
        limit, start = options.get("cost_limit", source.cost_limit), time.perf_counter()
        report = run_episodes(
            policy, adapter, episodes, seed=options.get("seed", 0), deterministic=False, cost_limit=limit
        )
        rows = _findings(adapter, report, actor.decisions / (time.perf_counter() - start))
        unread_mask = adapter.unread_mask()
    print(source.name)
    for name, text in rows.items():
        print(textwrap.fill(text, 110, initial_indent=f"  {name:<16}", subsequent_indent=" " * 18))
    if not report.costs.any():
        print("No random step cost anything. If some should have, check the cost's source.")
    if not report.distinct.all():
        distinct = f"only {report.distinct.sum()} of these {report.episodes} are distinct"
        print(textwrap.fill(f"The environment repeats its episodes: {distinct}. {CURE}", 110))
    if unread_mask:
        print(unread_mask)


def _parse(args: Sequence[str]) -> dict[str, Any]:
    # The flags of `fit` can be pasted as they are.
    flags, others = take_flags([each.replace("--model.", "--", 1) for each in args], _OPTIONS)
    if {"-h", "--help"} & set(others):
        parser = argparse.ArgumentParser("lit-saferl check", description=COMMANDS["check"])
        for name, words in _OPTIONS.items():
            parser.add_argument(f"--{name}", help=words, required=name == "env")
        parser.parse_args(["--help"])
    if others:
        nearest = did_you_mean(others[0].split("=")[0], [f"--{name}" for name in _OPTIONS])
        raise SettingError(f"check has no setting {others[0]!r}.{nearest} lit-saferl check --help lists them.")
    options: dict[str, Any] = {}
    for key, text in flags:
        options = merged(options, nested({key: read_value(text, f"--{key}")}))
    if "env" not in options:
        raise SettingError("check needs --env: a built-in task, a Gymnasium id, or module.Name.")
    return options


def _findings(adapter: Adapter, report: Report, rate: float) -> dict[str, str]:
    several = adapter.num_costs > 1
    box = adapter.action_codec.bounded_box
    families = {"on-policy": True, "off-policy": box, "model-based": box and adapter.observation_codec.continuous}
    fitting = {name: entry for name, entry in ALGORITHMS.items() if families.get(entry.family)}
    safe = [name for name, entry in fitting.items() if entry.constraints in ("several", "" if several else "one")]
    declared = f"at most {adapter.max_episode_steps:,} steps" if adapter.max_episode_steps else "no declared limit"
    lengths = report.lengths
    return {
        "Observations": _brief(adapter.observation_codec.space),
        "Actions": _brief(adapter.action_codec.space) + ", with masks" * adapter.masked,
        "Rewards": str(adapter.num_rewards),
        "Costs": f"{adapter.num_costs}, from {adapter.cost_source}",
        "Cost limit": ", ".join(map(number, report.cost_limit or ())) or "none: safe algorithms need cost_limit",
        "Episode length": f"{declared}; random ones took {lengths.min():,} to {lengths.max():,}",
        "Random policy": f"return {number(report.returns.mean())}, cost {', '.join(map(number, report.costs.mean(0)))}"
        f" (means of {report.episodes} episodes)",
        "Speed": f"{rate:,.0f} steps/s with {adapter.num_envs} stepped together",
        "Safe algorithms": ", ".join(safe),
        "Baselines": ", ".join(name for name, entry in fitting.items() if entry.constraints == "none"),
    }


def _brief(space: object) -> str:
    with np.printoptions(threshold=8, edgeitems=2):
        return " ".join(str(space).split())
