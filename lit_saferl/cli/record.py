"""config.yaml and report.json."""

import json
from typing import Any

import lightning

from lit_saferl.algorithms.base import Algorithm
from lit_saferl.cli.parser import SETTINGS_KEY
from lit_saferl.cli.reading import to_yaml
from lit_saferl.evaluation import Report
from lit_saferl.files import AnyPath, copy_file, fresh_folder, write_text

REPORT_VERSION = 2


class SaveSettings(lightning.Callback):
    """Writes config.yaml once training begins, and puts in each checkpoint what resuming needs of it."""

    def __init__(self, folder: AnyPath, settings: dict[str, Any], rewinding: bool) -> None:
        self.folder, self.settings, self.rewinding = folder, settings, rewinding

    def on_train_start(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        if not trainer.is_global_zero:
            return
        config, text = self.folder / "config.yaml", to_yaml(self.settings)
        changed = config.exists() and config.read_text("utf-8", "replace") != text
        replaced = ["config.yaml"] * changed + ["metrics.csv"] * self.rewinding
        if earlier := [self.folder / name for name in replaced if (self.folder / name).exists()]:
            kept = fresh_folder(self.folder / "earlier" / f"before-step-{algorithm.steps}")
            for path in earlier:
                copy_file(path, kept / path.name)
        write_text(config, text)

    def on_save_checkpoint(self, trainer: lightning.Trainer, algorithm: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[SETTINGS_KEY] = {key: value for key, value in self.settings.items() if key != "model"}


def show(algorithm: Algorithm, report: Report, checkpoint: AnyPath | None) -> dict[str, Any]:
    """Print the report on one policy, and return its entry for report.json."""
    name, environment = type(algorithm).__name__, algorithm.eval_source.name
    title = f"{name} on {environment} after {algorithm.steps:,} steps"
    print(f"\n{title}{f' ({checkpoint})' if checkpoint else ''}\n{report}", flush=True)
    return {
        "algorithm": name,
        "environment": environment,
        "checkpoint": checkpoint and str(checkpoint),
        "steps": algorithm.steps,
        **report.to_dict(),
    }


def write_report(folder: AnyPath, entry: dict[str, Any], keep_former: bool = False) -> None:
    path = folder / "report.json"
    text = json.dumps({"format_version": REPORT_VERSION, **entry}, indent=2, allow_nan=False) + "\n"
    if keep_former and path.exists() and path.read_text("utf-8", "replace") != text:
        copy_file(path, fresh_folder(folder / "earlier" / f"before-step-{entry['steps']}") / path.name)
    write_text(path, text)
    print(f"\nWrote {path}", flush=True)
