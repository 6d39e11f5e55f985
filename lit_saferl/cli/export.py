"""`lit-saferl export`."""

import argparse
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lit_saferl.checkpoint import KEY, read_checkpoint
from lit_saferl.cli.columns import aligned
from lit_saferl.cli.dispatch import COMMANDS
from lit_saferl.cli.folders import writing
from lit_saferl.errors import CheckpointError, SafeRLError, SettingError, did_you_mean
from lit_saferl.files import replacing
from lit_saferl.policy import Policy
from lit_saferl.policy.exporting.checking import differences
from lit_saferl.policy.exporting.formats import FORMATS, Format
from lit_saferl.policy.exporting.graph import PolicyGraph
from lit_saferl.policy.saving import policy_from_plain

_OPTIONS = {
    "--ckpt_path": "A checkpoint, such as runs/NAME/checkpoints/best.ckpt. Its encoder is imported and called.",
    "--output": "The file to write: NAME.onnx for ONNX, or NAME.pt2 for torch.export.",
    "--encoder": "The import path of your encoder class, if the checkpoint's does not lead to it.",
}
FAULTY = 1e-3
"""No rounding moves an action by this share of the largest, or of 1."""


def run(args: Sequence[str]) -> None:
    options = _parse(args)
    output = Path(options.output).expanduser()
    if (kind := FORMATS.get(output.suffix.lower())) is None:
        raise SettingError(f"--output must end in .onnx, or in .pt2 for torch.export, not {options.output!r}.")
    with writing(output, "--output"):
        if output.exists() and not options.overwrite:
            raise SettingError(f"{output} exists. Name another file with --output, or add --overwrite.")
    entry = read_checkpoint(options.ckpt_path)[KEY]
    policy = _policy(entry, options.encoder)
    kind.check_installed()
    graph = PolicyGraph(policy)
    description = _describe(entry, graph)
    with writing(output, "--output"), replacing(output) as staged:
        staged.touch()  # Tracing takes seconds, so a folder that cannot be written to is found first.
        difference = _write(kind, policy, graph, staged, description)
    print(f"{description}\n\nWrote {output}. On made-up episodes its actions are within {difference:.1g} of predict's.")


def _parse(args: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "lit-saferl export", description=COMMANDS["export"], allow_abbrev=False, exit_on_error=False
    )
    for flag, words in _OPTIONS.items():
        parser.add_argument(flag, help=words)
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists.")
    usage = "lit-saferl export --ckpt_path best.ckpt --output policy.onnx"
    try:
        options, others = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise SettingError(f"{error}, as in {usage}.") from None
    if others:
        nearest = did_you_mean(others[0].split("=")[0], [*_OPTIONS, "--overwrite"])
        raise SettingError(f"export has no setting {others[0]!r}.{nearest} Its form is {usage}.")
    if options.ckpt_path is None or options.output is None:
        raise SettingError(f"export needs a checkpoint and a file to write: {usage}.")
    return options


def _policy(entry: dict[str, Any], encoder: str | None) -> Policy:
    actor = entry["policy"]["actor"]
    if actor["kind"] == "planning":
        raise CheckpointError(
            f"{entry['algorithm'] or 'This policy'} cannot be exported: it has no network that gives its action, but "
            "searches through a model at every step. Deploy it with lit_saferl.load(path).predict. Or save its "
            "episodes with lit-saferl collect, clone them with --model BCSafe, and export that."
        )
    saved = actor.get("encoder")
    if encoder is not None and not saved:
        raise SettingError("This policy was trained without an encoder of your own. Drop --encoder.")
    if saved and encoder is None and (saved["path"] or "__main__.").startswith("__main__."):
        raise SettingError(
            "This policy's encoder was defined in a script, a notebook or a function. "
            "Put the class in a module, and name it with --encoder module.Name."
        )
    try:
        return policy_from_plain(entry["policy"], encoder=encoder)
    except RuntimeError as error:
        if not saved:
            raise
        raise SettingError(
            f"The saved weights do not fit the encoder {encoder or saved['path']}. "
            f"Name the class as it was in training with --encoder.\n{error}"
        ) from error


def _describe(entry: dict[str, Any], graph: PolicyGraph) -> str:
    arguments = entry["arguments"]
    place = f" on {arguments['env']}" if isinstance(arguments.get("env"), str) else ""
    rows = [
        (role, name, port.dtype.name, f"({', '.join(map(str, ('batch', *port.shape)))})", port.meaning)
        for role, ports in (("Input", graph.inputs), ("Output", graph.outputs))
        for name, port in ports.items()
    ]
    lines = [f"{entry['algorithm'] or 'A policy'}{place} after {entry['steps']:,} steps", aligned(rows)]
    if graph.repeat > 1:
        lines.append(f"Call it at every step: it holds each action for {graph.repeat} steps itself.")
    if arguments.get("wrappers") or "wrappers" in entry["unsaved"]:
        lines.append("It was trained through wrappers, which are not in the file. Apply them as in training.")
    return "\n".join(lines)


def _write(kind: Format, policy: Policy, graph: PolicyGraph, path: Path, description: str) -> float:
    """Write the file and run it. Returns the largest difference between its actions and the policy's."""
    cure = (
        "An encoder of your own must not branch on its input, draw random numbers, leave torch, or take len() of the "
        "batch (use shape[0]). The other format may still work, and lit_saferl.load always does."
    )
    try:
        with _quiet():
            kind.write(graph, path, description)
            errors, sizes = differences(policy, graph, kind.open(path))
    except (OSError, SafeRLError):
        raise
    except Exception as error:  # The exporters and runtimes share no type of error.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise CheckpointError(f"{kind.name} cannot express this policy: {cause}\n{cure}") from error
    # A few steps may differ by more, where rounding tips a choice between two equally good actions.
    if (errors <= FAULTY * sizes.max((0, 1)).clip(min=1)).all(-1).mean() < 0.9:
        raise CheckpointError(
            f"The exported actions differ from the policy's by up to {np.max(errors):.2g}, "
            f"so nothing was written. {cure}"
        )
    return float(errors.max())


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters remark on their own internals. Whether the file is right is settled by running it."""
    former = logging.root.manager.disable
    with warnings.catch_warnings(action="ignore"):
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(former)
