"""`lit-saferl collect`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_saferl.checkpoint import KEY, read_checkpoint
from lit_saferl.cli.console import say
from lit_saferl.cli.dispatch import COMMANDS
from lit_saferl.cli.folders import writing
from lit_saferl.cli.layers import nested, take_flags
from lit_saferl.cli.reading import read_value
from lit_saferl.config.merging import merged
from lit_saferl.config.settings import checked_numbers
from lit_saferl.datasets import Dataset, collect, save_dataset
from lit_saferl.datasets.collecting import RANDOM, per_source
from lit_saferl.datasets.npz import checked_target
from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import SettingError, did_you_mean
from lit_saferl.evaluation.wording import number

_OPTIONS = {
    "out": "The .npz file to write.",
    "episodes": "Each source's quota (default 100): one number, or a list such as [50,150].",
    "noise": "The standard deviation of Gaussian noise on actions scaled to [-1, 1]: one number, or a list.",
    "deterministic": "true takes each policy's most likely action; by default it is sampled.",
    "seed": "Default 0.",
    "env": "A built-in task, Gymnasium id, or import path. By default the first checkpoint's, with its settings.",
    "env_kwargs": "For its constructor: a mapping, or one at a time as --env_kwargs.NAME VALUE.",
    "wrappers": "A list of import paths, or of mappings with class_path and init_args.",
    "cost_fn": "A function's import path, or a name from lit_saferl.costs followed by --cost_fn.NAME VALUE; or a list.",
    "max_episode_steps": "Truncate episodes here.",
    "num_envs": "The most copies to step together (default 50).",
    "cost_limit": "To count the episodes within it. By default the first checkpoint's, or a built-in task's.",
}
_SOURCE = ("env", "env_kwargs", "wrappers", "cost_fn", "max_episode_steps")


def run(args: Sequence[str]) -> None:
    sources, options, overwrite = _parse(args)
    out = checked_target(options.pop("out"))
    _check_target(out, overwrite)
    options = merged(_saved(sources, options), options)
    if options.get("env") is None:
        raise SettingError("collect needs --env, as no checkpoint names one: a task, a Gymnasium id, or module.Name.")
    limit = options.pop("cost_limit", None)
    source = EnvSource(**{name: options[name] for name in _SOURCE if name in options})
    limit = source.cost_limit if limit is None else limit
    limits = () if limit is None else checked_numbers("cost_limit", limit, least=0)
    quotas = per_source("episodes", options.pop("episodes", 100), len(sources))
    say(f"Collecting {sum(quotas):,} episodes of {source.name}")
    dataset = collect(sources, episodes=quotas, **options)
    with writing(out, "--out"):
        save_dataset(dataset, out)
    if limits and len(limits) != dataset.cost.shape[1]:
        say(f"cost_limit is not used: it has {len(limits)} value(s), and the cost has {dataset.cost.shape[1]}.")
        limits = ()
    stops = np.cumsum(quotas).tolist()
    groups = [(name, slice(stop - quota, stop)) for name, quota, stop in zip(sources, quotas, stops, strict=True)]
    for name, episodes in groups + [("All", slice(None))] * (len(groups) > 1):
        print(_spread(name, dataset, episodes, limits))
    print(f"Wrote {out}: {len(dataset):,} steps in {sum(quotas):,} episodes")


def _parse(args: Sequence[str]) -> tuple[list[str], dict[str, Any], bool]:
    # The flags of `fit` can be pasted as they are.
    flags, others = take_flags([each.replace("--model.", "--", 1) for each in args], _OPTIONS)
    if {"-h", "--help"} & set(others):
        parser = argparse.ArgumentParser("lit-saferl collect", description=COMMANDS["collect"])
        parser.add_argument("source", nargs="+", help=f"A checkpoint, or {RANDOM} for uniform actions.")
        for name, words in _OPTIONS.items():
            parser.add_argument(f"--{name}", help=words, required=name == "out")
        parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
        parser.parse_args(["--help"])
    sources = [each for each in others if each != "--overwrite"]
    if unknown := [each for each in sources if each.startswith("-")]:
        nearest = did_you_mean(unknown[0].split("=")[0], [f"--{name}" for name in (*_OPTIONS, "overwrite")])
        raise SettingError(
            f"collect has no setting {unknown[0]!r}.{nearest} Checkpoints take no flag, and lit-saferl collect --help "
            "lists the rest."
        )
    options: dict[str, Any] = {}
    for key, text in flags:
        options = merged(options, nested({key: text if key == "out" else read_value(text, f"--{key}")}))
    if not sources or not isinstance(options.get("out"), str):
        raise SettingError(
            f"collect needs checkpoints or {RANDOM}, and a file to write: lit-saferl collect best.ckpt --out data.npz."
        )
    return sources, options, "--overwrite" in others


def _check_target(out: Path, overwrite: bool) -> None:
    """Before any episode is run, as they may take hours."""
    with writing(out, "--out"):
        if out.exists() and not overwrite:
            raise SettingError(f"{out} exists. Name another file with --out, or add --overwrite.")
        folder = next(each for each in out.absolute().parents if each.exists())
        if out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise SettingError(f"Cannot write to {out}. Name a file in a folder that you may write to with --out.")


def _saved(sources: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    """The first checkpoint's environment and limit, unless another environment is named."""
    first = next((each for each in sources if each != RANDOM), None)
    if first is None:
        return {}
    entry = read_checkpoint(first)[KEY]
    arguments = entry["arguments"]
    if "env" in given and arguments.get("env") not in (None, given["env"]):
        return {}
    if missing := [f"--{name}" for name in _SOURCE if name in entry["unsaved"] and name not in given]:
        raise SettingError(
            f"{first} could not store an instance, a lambda or a class of the script that ran. "
            f"Give {' and '.join(missing)} again."
        )
    return {name: arguments[name] for name in (*_SOURCE, "cost_limit") if arguments.get(name) is not None}


def _spread(name: str, dataset: Dataset, episodes: slice, limits: Sequence[float]) -> str:
    costs = dataset.episode_costs[episodes].numpy()
    rows: dict[str, np.ndarray] = {}
    for label, totals in (("Return", dataset.episode_returns[episodes].numpy()), ("Cost", costs)):
        rows |= {label + f" {index}" * (totals.shape[1] > 1): column for index, column in enumerate(totals.T)}
    rows["Length"] = dataset.lengths[episodes].numpy()
    title = f"{name}: {len(costs):,} episodes"
    if limits:
        title += f", {(costs <= limits).all(1).sum():,} within the limit of {', '.join(map(number, limits))}"
    table = {"": ["mean", "min", "25%", "median", "75%", "max"]}
    for label, values in rows.items():
        table[label] = [number(each) for each in (values.mean(), *np.quantile(values, [0, 0.25, 0.5, 0.75, 1]))]
    lines = [f"  {label:<9}" + "".join(f"{cell:>11}" for cell in cells) for label, cells in table.items()]
    return "\n".join([title, *lines])
