"""`lit-saferl fit`."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger

from lit_saferl import distributed
from lit_saferl.algorithms.base import Algorithm
from lit_saferl.algorithms.guards import check_trainer
from lit_saferl.callbacks import Checkpoints, Placement, PlannerLogging, Progress
from lit_saferl.checkpoint import KEY, read_checkpoint
from lit_saferl.cli.console import quiet, say
from lit_saferl.cli.folders import folder_for_fit
from lit_saferl.cli.launching import is_first, supervising
from lit_saferl.cli.loggers import loggers_for
from lit_saferl.cli.parser import SafeRLCLI
from lit_saferl.cli.reading import to_yaml
from lit_saferl.cli.record import SaveSettings, show, write_report
from lit_saferl.errors import WriteError
from lit_saferl.evaluation.isolation import own_random_streams
from lit_saferl.files import AnyPath, as_path


@quiet()
def run(args: Sequence[str]) -> None:
    cli = SafeRLCLI("fit", args)
    if cli.config.print_config:
        print(to_yaml(cli.resolved()), end="")
        return
    algorithm = cli.model
    with own_random_streams(algorithm.seed):
        algorithm.setup("policy")  # An environment that cannot be learned from is refused before a folder is made.
    if not is_first():
        _fit(cli, Path())  # Only the first process writes.
        return
    label = f"{type(algorithm).__name__}-{algorithm.source.name}"
    with folder_for_fit(cli.config.trainer.default_root_dir, cli.config.ckpt_path, label, cli.retry) as folder:
        _fit(cli, folder)


def _fit(cli: SafeRLCLI, folder: AnyPath) -> None:
    algorithm, resumed, name = cli.model, cli.config.ckpt_path, type(cli.model).__name__
    # Read again, since a run that was still ending may have replaced it before the folder was ours.
    steps = read_checkpoint(resumed)[KEY]["steps"] if resumed else 0
    trainer = _make_trainer(cli, folder, steps)
    check_trainer(trainer)
    checkpoints = next((each for each in trainer.checkpoint_callbacks if isinstance(each, Checkpoints)), None)

    if steps >= algorithm.total_steps:
        say(f"This run has used its {algorithm.total_steps:,} steps. To train on, raise --model.total_steps.")
    else:
        span = f"from step {steps:,} to" if resumed else "for"
        say(f"Training {name} on {algorithm.source.name} {span} {algorithm.total_steps:,} steps, in {folder}")
    try:
        with supervising(trainer):
            trainer.fit(algorithm, ckpt_path=resumed, weights_only=True)
    except (SystemExit, WriteError):
        if checkpoints and checkpoints.last_path.exists():
            say(f"Interrupted. Resume {how_to_resume(checkpoints.last_path, cli.retry, trainer.num_nodes)}")
        raise
    last, best = (checkpoints.last_path, checkpoints.best_path) if checkpoints else (None, None)
    if trainer.is_global_zero:
        with distributed.alone():
            _report(cli, folder, last, best, trained=steps < algorithm.total_steps)


def how_to_resume(last: AnyPath, retry: bool, nodes: int) -> str:
    if retry:
        return "by running the same line again."
    flag = f"--ckpt_path {shlex.quote(str(last))}"
    return f"by starting it as before, with {flag}" if nodes > 1 else f"with: lit-saferl fit {flag}"


def _make_trainer(cli: SafeRLCLI, folder: AnyPath, steps: int) -> lightning.Trainer:
    made, options = cli.config_init, cli.config_init.trainer
    rewinding = cli.config.ckpt_path is not None and as_path(cli.config.ckpt_path).name != "last.ckpt"
    callbacks = [made.placement, made.evaluation, PlannerLogging(), SaveSettings(folder, cli.resolved(), rewinding)]
    if options["enable_checkpointing"] is not False:
        callbacks.append(Checkpoints(folder / "checkpoints", **cli.config.checkpoints))
    has_bar = any(isinstance(each, ProgressBar) for each in _listed(options["callbacks"]))
    if options["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(Progress())
    loggers: list[Logger] | bool = False
    if options["logger"] is not False:
        loggers = loggers_for(folder, steps, _listed(options["logger"]))
    return cli.make_trainer(callbacks, logger=loggers, default_root_dir=str(folder))


def _listed(given: Any) -> list[Any]:
    return [] if given is None or given is True else list(given) if isinstance(given, list | tuple) else [given]


def _report(cli: SafeRLCLI, folder: AnyPath, last: AnyPath | None, best: AnyPath | None, trained: bool) -> None:
    def judge(path: AnyPath | None) -> dict[str, Any]:
        algorithm: Algorithm = cli.model
        path = path if path is not None and path.exists() else None
        if path is not None:
            algorithm, checkpoint = cli.choice.instantiate(), read_checkpoint(path)
            algorithm.on_load_checkpoint(checkpoint)
            algorithm.to(cli.model.dtype)
            algorithm.load_state_dict(checkpoint["state_dict"])
            algorithm.cost_limit, algorithm.reward_weights = cli.model.cost_limit, cli.model.reward_weights
        placement: Placement = cli.config_init.placement
        placement.place(algorithm)
        try:
            return show(algorithm, algorithm.evaluate(**dataclasses.asdict(cli.config_init.report)), path)
        finally:
            placement.restore()

    entry, best_entry = judge(last), None
    if best is not None and best.exists():
        if read_checkpoint(best)[KEY]["steps"] == entry["steps"]:
            print(f"{best} holds the same policy.")
            best_entry = {**entry, "checkpoint": str(best)}
        else:
            best_entry = judge(best)
    write_report(folder, {**entry, "best": best_entry}, keep_former=not trained)
