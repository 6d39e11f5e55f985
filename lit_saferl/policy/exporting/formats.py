"""Tracing a policy's graph, and the two kinds of file that hold it."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lit_saferl.errors import SafeRLError
from lit_saferl.policy.exporting.graph import PolicyGraph

OPSET = 18

Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]


class Format(NamedTuple):
    name: str
    packages: tuple[str, ...]
    write: Callable[[PolicyGraph, Path, str], None]
    """Takes the graph, the path, and a description to keep in the file."""
    open: Callable[[Path], Runner]

    def check_installed(self) -> None:
        if missing := [name for name in self.packages if importlib.util.find_spec(name) is None]:
            raise SafeRLError(
                f"Exporting to {self.name} needs {', '.join(missing)}. In your clone of lit-saferl, run: "
                'pip install ".[onnx]". A .pt2 file needs nothing more.'
            )


def _trace(graph: PolicyGraph) -> torch.export.ExportedProgram:
    # Torch would take a batch of one for a constant.
    example = {name: torch.from_numpy(values) for name, values in graph.zeros(2).items()}
    batch = torch.export.Dim("batch", min=1)
    shapes = ({name: {0: batch} for name in example},)
    program = torch.export.export(graph, (example,), dynamic_shapes=shapes, strict=False)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It names the folders of the machine that exported.
    return program


def _write_onnx(graph: PolicyGraph, path: Path, description: str) -> None:
    program = torch.onnx.export(
        _trace(graph),
        opset_version=OPSET,
        verbose=False,
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
    )
    assert program is not None
    model = program.model
    shape = model.graph.inputs[0].shape
    assert shape is not None
    program.rename_axes({str(shape[0]): "batch"})
    model.doc_string = description
    path.write_bytes(program.model_proto.SerializeToString())


def _open_onnx(path: Path) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _write_program(graph: PolicyGraph, path: Path, description: str) -> None:
    with path.open("wb") as file:
        torch.export.save(_trace(graph), file, extra_files={"description.txt": description})


def _open_program(path: Path) -> Runner:
    with path.open("rb") as file:
        module = torch.export.load(file).module()

    def run(inputs: Arrays) -> Arrays:
        outputs = module({name: torch.from_numpy(values) for name, values in inputs.items()})
        return {name: values.numpy(force=True) for name, values in outputs.items()}

    return run


FORMATS = {
    ".onnx": Format("ONNX", ("onnx", "onnxscript", "onnxruntime"), _write_onnx, _open_onnx),
    ".pt2": Format("torch.export", (), _write_program, _open_program),
}
