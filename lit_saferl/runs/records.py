"""config.yaml and report.json."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import lightning

from lit_saferl.algorithms.base import Algorithm
from lit_saferl.checkpoints import KEY
from lit_saferl.checkpoints.arguments import config_arguments
from lit_saferl.checkpoints.compatibility import task_changes
from lit_saferl.checkpoints.signing import SETTINGS_KEY
from lit_saferl.config.arguments import parameters
from lit_saferl.config.registry import class_reference
from lit_saferl.config.risk import checked_risk
from lit_saferl.config.scenarios import checked_scenarios
from lit_saferl.config.settings import checked_flag, checked_number
from lit_saferl.config.yaml_io import to_yaml
from lit_saferl.errors import SettingError
from lit_saferl.evaluation import Report
from lit_saferl.evaluation.episodes import checked_counts, checked_max_cost
from lit_saferl.runs.review import PAGE
from lit_saferl.utils.files import AnyPath, copy_file, fresh_folder, newest, store, write_text
from lit_saferl.utils.formatting import write_line
from lit_saferl.utils.imports import import_path

REPORT_VERSION = 2
_REPORTS = ("report.json", "report.new.json", PAGE, "report.new.html")


@dataclass
class ReportOptions:
    """The episodes behind the report.

    Args:
        episodes: Exactly how many. By default 100, and then more until there is a verdict.
        max_episodes: The most to run in search of a verdict. By default 5,000, 1e6 steps or five minutes.
        max_cost: The most that one episode can cost, if that is known. The verdict then has a proof.
        seed: With its index, this fixes each episode's seed. Training never uses the same ones.
        deterministic: Take the most likely action, or sample. By default the first for Box actions.
        info_keys: Numbers in the environment's info to keep for each episode.
        risk: Judge bad episodes, by a chance or a cvar. By default as in training; {} judges the mean.
        simple_policies: Also run random and constant actions, and say if the policy earns no more. By default where
            that is cheap, and never on an environment instance.
        baseline: A controller to run on the same episodes: an import path, a checkpoint or an exported file. By
            default the one that the policy corrects, if any; false runs none.
        scenarios: Plants to judge one by one, in the form that an algorithm takes. By default those of training; []
            judges none. The counts of episodes are for each.
        unbroken: Judge one run with no time limit and no reset, in which each window counts as an episode; by default
            2,000 of them. True takes the policy's window, and a number gives a window's steps.
        enabled: Without it, fit runs no episode for a report, and writes none. test always does.
    """

    episodes: int | None = None
    max_episodes: int | None = None
    max_cost: float | list[float | None] | None = None
    seed: int = 0
    deterministic: bool | None = None
    info_keys: list[str] = field(default_factory=list)
    risk: dict[str, Any] | None = None
    simple_policies: bool | None = None
    baseline: bool | str | None = None
    scenarios: dict[str, Any] | list[dict[str, Any]] | int | None = None
    unbroken: bool | int = False
    enabled: bool = True

    def __post_init__(self) -> None:
        checked_counts(self.episodes, self.max_episodes, "report.")
        checked_max_cost(self.max_cost, "report.max_cost")
        shares = next((each for each in (self.risk or {}).values() if isinstance(each, list)), [0])
        checked_risk(self.risk, [0] * len(shares), "report.risk")
        checked_number("report.seed", self.seed, whole=True, least=0)
        if not (isinstance(self.baseline, bool | str | os.PathLike | None) or import_path(self.baseline)):
            raise SettingError(
                "report.baseline is saved with the run, so it must be a file, an import path or a module's function. "
                "For any other controller, call lit_saferl.evaluate(run.best, env, baseline=...)."
            )
        if self.scenarios is not None:
            self.scenarios = list(checked_scenarios(self.scenarios, "report.scenarios"))
        if not isinstance(self.unbroken, bool):
            checked_number("report.unbroken", self.unbroken, whole=True, least=1)
        checked_flag("report.enabled", self.enabled)


def episode_options(report: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a config's `report` settings that are arguments of `evaluate`."""
    return {name: value for name, value in report.items() if name != "enabled"}


def full_config(algorithm: Algorithm, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The config that repeats a run. Every default is written out, so that later defaults do not replace it.

    `settings` has the other sections. Its `model` section, if any, has the flags for what `algorithm` cannot store.
    """
    kind, seed = type(algorithm), settings.get("seed_everything", algorithm.seed % 2**32)
    arguments = config_arguments(algorithm, settings.get("model", {}))
    if arguments.get("seed") == seed:
        arguments["seed"] = None  # Otherwise --seed_everything could not vary this config.
    in_order = {name: arguments[name] for name in (*parameters(Algorithm), *parameters(kind)) if name in arguments}
    model = {"class_path": class_reference(kind) or kind.__name__, "init_args": in_order}
    return {"seed_everything": seed, "model": model} | {k: v for k, v in settings.items() if k != "model"}


class SaveSettings(lightning.Callback):
    """Writes config.yaml once training begins, and puts in each checkpoint what resuming needs of it."""

    def __init__(self, folder: AnyPath, settings: dict[str, Any], rewinding: bool) -> None:
        self.folder, self.settings, self.rewinding = folder, settings, rewinding
        self._supersedes = rewinding
        """Whether training will replace results that it does not merely continue."""

    def on_load_checkpoint(self, trainer: lightning.Trainer, algorithm: Any, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint[KEY]
        finished = saved["steps"] >= saved["arguments"].get("total_steps", algorithm.total_steps)
        self._supersedes |= finished or bool(task_changes(algorithm, checkpoint))

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if not trainer.is_global_zero:
            return
        config, text = self.folder / "config.yaml", to_yaml(full_config(algorithm, self.settings))
        changed = config.exists() and config.read_text("utf-8", "replace") != text
        replaced = ["config.yaml"] * changed + ["metrics.csv"] * self.rewinding
        trains = algorithm.steps < algorithm.total_steps
        if trains:  # Training on may do worse.
            replaced += ["report.json", PAGE] + ["checkpoints/last.ckpt", "checkpoints/best.ckpt"] * self._supersedes
        if earlier := [path for name in replaced if (path := newest(self.folder / name)).is_file()]:
            kept = fresh_folder(self.folder / "earlier" / f"before-step-{algorithm.steps}")
            for path in earlier:
                copy_file(path, kept / path.name)
        for report in [path for name in _REPORTS for path in self.folder.glob(name)] * trains:
            with suppress(OSError):  # Another program may hold it open. Writing the next report will then say so.
                report.unlink()  # It is about the former policy, and this run may end without writing another.
        write_text(config, text)

    def on_save_checkpoint(self, trainer: lightning.Trainer, algorithm: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[SETTINGS_KEY] = {key: value for key, value in self.settings.items() if key != "model"}


def report_entry(algorithm: Algorithm, report: Report, checkpoint: AnyPath | None) -> dict[str, Any]:
    """What report.json holds of one policy."""
    return {
        "algorithm": type(algorithm).__name__,
        "environment": algorithm.eval_source.name,
        "checkpoint": checkpoint and str(checkpoint),
        "steps": algorithm.steps,
        **report.to_dict(),
    }


def show(entry: Mapping[str, Any], report: Report) -> None:
    """Print a report under a title from its `entry`. A headline stays the first line."""
    which = "as a mixture" if entry.get("mixture") else f"after {entry['steps']:,} steps"
    title = f"{entry['algorithm']} on {entry['environment']} {which}"
    lines = str(report).split("\n")
    lines.insert(bool(getattr(report, "headline", "")), title + f" ({entry['checkpoint']})" * bool(entry["checkpoint"]))
    write_line("\n".join(lines))


def write_report(folder: AnyPath, entry: dict[str, Any], keep_former: bool = False) -> None:
    path = folder / "report.json"
    text = json.dumps({"format_version": REPORT_VERSION, **entry}, indent=2, allow_nan=False) + "\n"
    if keep_former and path.exists() and path.read_text("utf-8", "replace") != text:
        copy_file(path, fresh_folder(folder / "earlier" / f"before-step-{entry['steps']}") / path.name)
    store(path, lambda chosen: write_text(chosen, text))
    write_line(f"\nWrote {newest(path)}")
