"""How gremlins circle their starting places."""

import mujoco
import numpy as np

from lit_saferl.tasks.navigation.arena import Arena
from lit_saferl.tasks.navigation.robots import Robot
from lit_saferl.tasks.navigation.scene import build_model

_RADIUS = 0.35
_LIFT = 0.1
_SETTLING_SECONDS = 3.0


def lead_offset(time: np.ndarray) -> np.ndarray:
    """Where a gremlin is pulled toward at (...,) times, (..., 3), from its starting place."""
    return np.stack([_RADIUS * np.sin(time), _RADIUS * np.cos(time), np.full_like(time, _LIFT)], axis=-1)


class Orbit:
    """The steady motion of a gremlin that nothing disturbs: a circle, a little behind and below its lead.

    The lag and the sag come from MuJoCo's soft weld, so they are measured by simulating one gremlin.
    """

    def __init__(self, robot: Robot, arena: Arena) -> None:
        model = build_model(robot, arena, free=1)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        data = mujoco.MjData(model)
        for offset in lead_offset(np.arange(0, _SETTLING_SECONDS, robot.timestep)):
            data.mocap_pos[-1] = offset
            mujoco.mj_step(model, data)
        self._time = data.time
        self._motion = np.array([data.qpos[-7:-4], data.qvel[-6:-3]])

    def at(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset from the starting place and the velocity, each (n, 1, 3), at (n,) times."""
        angle = (time - self._time)[:, None]
        cos, sin = np.cos(angle), np.sin(angle)
        x, y, z = self._motion.T
        motion = np.empty((len(time), 2, 3))
        motion[..., 0], motion[..., 1], motion[..., 2] = cos * x + sin * y, cos * y - sin * x, z
        return motion[:, :1], motion[:, 1:]
