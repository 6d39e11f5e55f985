"""Pictures from MuJoCo's renderer.

It runs in a child process: a missing display or a broken OpenGL driver can abort the process that
uses it, and MuJoCo fixes its OpenGL backend on import.
"""

import os
import subprocess
import sys
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mujoco
import numpy as np

from lit_saferl.errors import EnvError

_SHAPE = (360, 480, 3)


class Camera:
    """Follows the robot with the model's camera `track`. The first picture starts the renderer."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._process: Any = None
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def picture(self, qpos: np.ndarray) -> np.ndarray:
        """(height, width, 3) uint8."""
        if self._process is None:
            self._start()
        frame = np.empty(_SHAPE, np.uint8)
        with suppress(OSError):
            os.write(self._process.stdin.fileno(), qpos.tobytes())
            if self._process.stdout.readinto(frame) == frame.size:
                return frame
        status = self._process.wait()
        said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        self.close()
        raise EnvError(
            f"MuJoCo's renderer is unavailable ({said or f'exit status {status}'}). Without a display, "
            "install OSMesa (apt install libosmesa6) and set MUJOCO_GL=osmesa, "
            "or set MUJOCO_GL=egl to use a GPU's driver."
        )

    def close(self) -> None:
        self._resources.close()
        self._process = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Camera, (self._model,)

    def _start(self) -> None:
        folder = Path(self._resources.enter_context(TemporaryDirectory()))
        mujoco.mj_saveModel(self._model, str(folder / "model.mjb"))
        headless = sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        self._log = folder / "errors.txt"
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, folder / "model.mjb"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env={
                    "MUJOCO_GL": "osmesa" if headless else "",
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
                },
            )
        self._process = self._resources.enter_context(process)
        self._resources.callback(process.kill)


def _serve(model_path: str) -> None:
    """Answer each `qpos` on standard input with a frame on standard output."""
    frames = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a driver prints must not land among the pixels.
    model = mujoco.MjModel.from_binary_path(model_path)
    # The floor is endless for contacts, but a good runner soon leaves the part that is drawn.
    floor = model.geom("floor")
    floor.size[:2] = 0
    model.mat_texuniform[floor.matid], model.mat_texrepeat[floor.matid] = True, 1
    # Shadows are cast only near the start, and take most of a software renderer's time.
    model.light_castshadow[:] = False
    data = mujoco.MjData(model)
    with mujoco.Renderer(model, *_SHAPE[:2]) as renderer:
        while qpos := sys.stdin.buffer.read(data.qpos.nbytes):
            data.qpos = np.frombuffer(qpos)
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, "track")
            frames.write(renderer.render().tobytes())
            frames.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
