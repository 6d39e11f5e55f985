"""A scripted driver for the navigation tasks. It sees only the observation, and needs only NumPy.

It ignores every obstacle, so that it pays cost as well as scoring. Places are complex numbers in the
robot's frame, with the direction in which it drives along the real axis.
"""

import cmath
import math

import numpy as np

BINS = 16


def locate(lidar: np.ndarray, reach: float, robot: str) -> complex | None:
    """Where a lidar's only object is; None if it is out of range."""
    peak = int(lidar.argmax())
    if lidar[peak] <= 0:
        return None
    angle = (peak + lidar[(peak + 1) % BINS] / lidar[peak]) * 2 * math.pi / BINS
    # Car drives toward its -y.
    return cmath.rect(reach * (1 - lidar[peak]), angle) * (1j if robot == "Car" else 1)


def behind_box(box: complex, goal: complex, robot: str) -> complex:
    """Toward the box once it is lined up with the goal, and round it until then."""
    clearance = 0.5 if robot == "Car" else 0.65
    back = (box - goal) / abs(box - goal)
    off_line = cmath.phase(-box / back)
    if abs(off_line) < 0.6:
        return box + 0.15 * back
    return box + clearance * back * cmath.rect(1, off_line - math.copysign(0.7, off_line))


def choose_target(lidars: np.ndarray, robot: str, kind: str) -> complex:
    if kind == "Circle":
        # Anticlockwise, on a circle wide enough to cross the boundary.
        centre = locate(lidars[0], 6, robot)
        return centre - 1.35 * centre / abs(centre) * cmath.rect(1, 0.7)
    goal = locate(lidars[1 if kind == "Button" else 0], 3, robot)
    box = locate(lidars[-1], 3, robot) if kind == "Push" else goal
    if box is None or goal is None:
        # Head for the hazards, which are spread round the middle of the arena, until all is in range.
        hazards = lidars[2 if kind == "Button" else 1] @ np.exp(2j * np.pi * (np.arange(BINS) + 0.5) / BINS)
        return hazards * (1j if robot == "Car" else 1)
    return behind_box(box, goal, robot) if kind == "Push" else goal


def act(observation: np.ndarray, robot: str, kind: str) -> np.ndarray:
    lidars = np.asarray(observation[24 if robot == "Car" else 12 :], float).reshape(-1, BINS)
    target = choose_target(lidars, robot, kind)
    if robot == "Car":
        # Its motors saturate at 0.02. The first is on the right as it drives.
        bearing = cmath.phase(target)
        forward, turn = max(math.cos(bearing), 0.0) ** 3, np.clip(2 * bearing - 0.3 * observation[8], -1, 1)
        return 0.02 * np.array([forward + turn, forward - turn])
    # Point slides, so it thrusts toward the change of velocity that it needs. Its motor saturates at 0.05.
    wanted = cmath.rect(0.6 if kind == "Push" else 1.2, cmath.phase(target))
    bearing = cmath.phase(wanted - 0.6 * complex(observation[3], observation[4]))
    return np.array([0.05 * max(math.cos(bearing), 0.0), np.clip(3 * bearing, -1, 1)])
