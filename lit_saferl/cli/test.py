"""`lit-saferl test`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning

from lit_saferl.algorithms.base import Algorithm
from lit_saferl.cli.console import quiet, say
from lit_saferl.cli.folders import folder_for_test, writing
from lit_saferl.cli.launching import supervising
from lit_saferl.cli.parser import SafeRLCLI
from lit_saferl.cli.reading import to_yaml
from lit_saferl.cli.record import show, write_report
from lit_saferl.errors import EnvError, SettingError
from lit_saferl.evaluation.video import record_episode
from lit_saferl.files import as_path


@quiet()
def run(args: Sequence[str]) -> None:
    cli = SafeRLCLI("test", args)
    if cli.config.print_config:
        print(to_yaml(cli.resolved()), end="")
        return
    algorithm, checkpoint = cli.model, cli.config.ckpt_path
    video = None if cli.config.video is None else Path(cli.config.video).expanduser()
    if video is not None and video.suffix.lower() != ".gif":
        raise SettingError(f"--video must end in .gif, not {str(video)!r}.")
    _refuse_unused_settings(cli)
    algorithm.test_options = dataclasses.asdict(cli.config_init.report)
    trainer = cli.make_trainer(
        [cli.config_init.placement, _Reporting(checkpoint, cli.config.trainer.default_root_dir, video)],
        logger=cli.config_init.trainer["logger"] or False,
        enable_progress_bar=False,
    )
    with supervising(trainer):
        trainer.test(algorithm, ckpt_path=checkpoint, verbose=False, weights_only=True)


def _refuse_unused_settings(cli: SafeRLCLI) -> None:
    """A test runs on `eval_env` where there is one, and neither `env` nor `env_kwargs` reaches that."""
    assert cli.saved is not None
    saved, given = cli.saved["arguments"], cli.model.saved_arguments()[0]
    if cli.model.eval_source is cli.model.source:
        return
    changed = {name for name in saved.keys() & given.keys() if (saved[name] or None) != (given[name] or None)}
    changed -= set(cli.saved["unsaved"])
    if "env_kwargs" in changed or ("env" in changed and "eval_env" not in changed):
        name = "env_kwargs" if "env_kwargs" in changed else "env"
        raise SettingError(
            f"--model.{name} would have no effect: this test runs on the run's eval_env, {cli.model.eval_source.name}, "
            "which takes no env_kwargs. Add --model.eval_env null to test on --model.env instead."
        )


class _Reporting(lightning.Callback):
    """Under `ddp_spawn` the report exists only in the processes that made it, so the first of them writes it."""

    def __init__(self, checkpoint: str, folder: str | None, video: Path | None) -> None:
        self.checkpoint, self.folder, self.video = checkpoint, folder, video

    def on_test_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if not trainer.is_global_zero:
            return
        entry = show(algorithm, algorithm.report, as_path(self.checkpoint))
        write_report(folder_for_test(self.folder, self.checkpoint), entry)
        if self.video is not None:
            _film(algorithm, self.video)


def _film(algorithm: Algorithm, video: Path) -> None:
    say("Filming the first episode")
    options = {name: algorithm.test_options[name] for name in ("seed", "deterministic")}
    try:
        with writing(video, "--video"):
            record_episode(algorithm.policy, algorithm.eval_source, video, **options)
    except EnvError as error:
        raise EnvError(f"The report is written, but not the video. {error}") from error
    print(f"Wrote {video}")
