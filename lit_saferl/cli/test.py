"""`lit-saferl test`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from lit_saferl.cli.console import quiet, say
from lit_saferl.cli.folders import folder_for_test, writing
from lit_saferl.cli.parser import SafeRLCLI
from lit_saferl.cli.reading import to_yaml
from lit_saferl.cli.record import show, write_report
from lit_saferl.errors import EnvError, SettingError
from lit_saferl.evaluation.video import record_episode


@quiet()
def run(args: Sequence[str]) -> None:
    cli = SafeRLCLI("test", args)
    if cli.config.print_config:
        print(to_yaml(cli.resolved()), end="")
        return
    algorithm, checkpoint, options = cli.model, cli.config.ckpt_path, cli.config_init.report
    video = None if cli.config.video is None else Path(cli.config.video).expanduser()
    if video is not None and video.suffix.lower() != ".gif":
        raise SettingError(f"--video must end in .gif, not {str(video)!r}.")
    algorithm.test_options = dataclasses.asdict(options)
    trainer = cli.make_trainer(
        [cli.config_init.placement],
        logger=cli.config_init.trainer["logger"] or False,
        enable_progress_bar=False,
    )
    trainer.test(algorithm, ckpt_path=checkpoint, verbose=False, weights_only=True)
    if not trainer.is_global_zero or algorithm.report is None:
        return
    entry = show(algorithm, algorithm.report, Path(checkpoint))
    write_report(folder_for_test(cli.config.trainer.default_root_dir, checkpoint), entry)
    if video is not None:
        say("Filming the first episode")
        try:
            with writing(video, "--video"):
                record_episode(
                    algorithm.policy,
                    algorithm.eval_source,
                    video,
                    seed=options.seed,
                    deterministic=options.deterministic,
                )
        except EnvError as error:
            raise EnvError(f"The report is written, but not the video. {error}") from error
        print(f"Wrote {video}")
