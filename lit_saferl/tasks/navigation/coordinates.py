"""The Goal tasks with coordinates in place of lidar, for planners."""

from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box

from lit_saferl.tasks.navigation.geometry import rotation_matrix
from lit_saferl.tasks.navigation.rules import HAZARD_RADIUS
from lit_saferl.tasks.navigation.task import NavigationTask

if TYPE_CHECKING:
    from torch import Tensor

# Of the robot's sensors: velocimeter x and y, accelerometer x, gyro z, and the magnetometer.
_SENSORS = [3, 4, 0, 8, 9, 10, 11]
HAZARDS = slice(len(_SENSORS) + 2, -4)


class CoordinateTask(NavigationTask):
    """It observes seven sensors; the goal's x and y, then each hazard's, in the robot's frame; the cosine and sine
    of its heading; and its own x and y.
    """

    cost_limit = 1.0

    def __init__(self, num_envs: int, robot: str = "Point", level: int = 1) -> None:
        super().__init__(num_envs, robot, "Goal", level)
        arena = self.rules.arena
        self._seen = arena.count - arena.free.count
        self.observation_space = Box(-np.inf, np.inf, (len(_SENSORS) + 2 * self._seen + 4,))

    def observe(self, copies: np.ndarray) -> np.ndarray:
        world, qpos = self.world, self.world.robot_qpos[copies]
        places = np.stack(world.to_robot_frame(copies, world.places[copies, : self._seen]), axis=-1)
        if world.robot.planar:
            heading = np.stack([np.cos(qpos[:, 2]), np.sin(qpos[:, 2])], axis=1)
        else:
            heading = rotation_matrix(qpos[:, 3:7])[:, :2, 0]
        parts = [world.sensors[copies][:, _SENSORS], places.reshape(len(copies), -1), heading, qpos[:, :2]]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def hazard_cost(observation: "Tensor", action: "Tensor", next_observation: "Tensor") -> "Tensor":
    """Whether a step ends inside a hazard; (rows,)."""
    # Rows go last, where the arithmetic on so few columns is several times faster.
    squares = next_observation[:, HAZARDS].T.contiguous().square_()
    return (squares[::2] + squares[1::2] < HAZARD_RADIUS**2).any(0)
