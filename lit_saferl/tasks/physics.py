"""Many states of one MuJoCo model."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from lit_saferl.errors import EnvError
from lit_saferl.tasks.threads import Threads

# All that mj_step depends on, the solver's warm start included.
_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# MuJoCo prints a warning, and writes MUJOCO_LOG.TXT, only when that warning's count is 0. Counting
# from here silences it without a global handler, and any change of a count still shows the trouble.
_COUNTS = np.full(int(mujoco.mjtWarning.mjNWARNING), 100, np.intc)
_UNTROUBLED = _COUNTS.tobytes()


class Physics:
    """An `MjData` for each copy. `copies` are lists here, which index faster than arrays."""

    def __init__(self, model: mujoco.MjModel, num_envs: int) -> None:
        self.model = model
        self.datas = [mujoco.MjData(model) for _ in range(num_envs)]
        self._threads = Threads()
        self._views: dict[str, list[np.ndarray]] = {}
        for copy in range(num_envs):
            self.clear(copy)

    def views(self, field: str) -> list[np.ndarray]:
        """Each copy's fixed-size `MjData` array of this name, flat. Writing to one changes the copy."""
        if field not in self._views:
            self._views[field] = [
                data.warning.number if field == "warning" else getattr(data, field).reshape(-1) for data in self.datas
            ]
        return self._views[field]

    def read(self, copies: Sequence[int], *fields: str) -> np.ndarray:
        """The `fields` end to end, in a new array (copies, their total size)."""
        views = [self.views(field) for field in fields]
        return np.concatenate([view[copy] for copy in copies for view in views]).reshape(len(copies), -1)

    def write(self, copies: Sequence[int], field: str, rows: np.ndarray) -> None:
        views = self.views(field)
        for copy, row in zip(copies, rows, strict=True):
            views[copy][...] = row

    def clear(self, copy: int) -> None:
        """Put a copy in the model's initial state."""
        mujoco.mj_resetData(self.model, self.datas[copy])
        self.views("warning")[copy][...] = _COUNTS

    def advance(self, copies: Sequence[int], step: Callable[[mujoco.MjData], object], threads: int) -> None:
        """Call `step` on each copy's data. Raises where MuJoCo alone would restart the copy and go on."""
        self._threads.spread(step, [self.datas[copy] for copy in copies], threads)
        counts = self.views("warning")
        for copy in copies:
            if counts[copy].tobytes() != _UNTROUBLED:
                # A restart zeroes every count but its cause's, so the cause stands out either way.
                kind = int(counts[copy].argmax())
                cause = mujoco.mju_warningText(kind, self.datas[copy].warning.lastinfo[kind])
                raise EnvError(
                    f"MuJoCo could not step copy {copy}: {cause} "
                    "Check that the actions are finite, and reset the environment before stepping it again."
                )

    def state(self) -> np.ndarray:
        """(copies, state size). Derived quantities, such as `xpos`, are not part of it."""
        states = np.empty((len(self.datas), mujoco.mj_stateSize(self.model, _STATE)))
        for data, row in zip(self.datas, states, strict=True):
            mujoco.mj_getState(self.model, data, row, _STATE)
        return states

    def restore(self, states: np.ndarray) -> None:
        for copy, (data, row) in enumerate(zip(self.datas, np.array(states, np.float64), strict=True)):
            self.clear(copy)
            mujoco.mj_setState(self.model, data, row, _STATE)

    def close(self) -> None:
        self._threads.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view would no longer look into the copied data.
        return {**self.__dict__, "_views": {}}
