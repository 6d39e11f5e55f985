"""Rotations, distances and the lidar, as array maths."""

import numpy as np

BINS = 16


def length(vectors: np.ndarray) -> np.ndarray:
    """The length in the plane of (..., 2 or more) vectors."""
    x, y = vectors[..., 0], vectors[..., 1]
    return np.sqrt(x * x + y * y)


def yaw_quaternion(yaw: np.ndarray) -> np.ndarray:
    """(...,) angles about z as (..., 4) quaternions."""
    zero = np.zeros_like(yaw)
    return np.stack([np.cos(yaw / 2), zero, zero, np.sin(yaw / 2)], axis=-1)


def rotation_matrix(quaternion: np.ndarray) -> np.ndarray:
    """(n, 4) unit quaternions as (n, 3, 3) matrices, whose columns are the body's axes."""
    w, x, y, z = quaternion.T
    rows = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.array(rows).transpose(2, 0, 1)


def lidar(x: np.ndarray, y: np.ndarray, channel: np.ndarray, reach: float) -> np.ndarray:
    """Readings, (n, channels, 16), of objects at (n, objects) coordinates in the robot's frame.

    `channel` (objects,) is each object's lidar, ascending. An object at distance d and angle
    (k + f)·2π/16 gives s = max(0, 1 - d/reach) to bin k, f·s to bin k + 1 and (1 - f)·s to bin k - 1.
    A bin keeps its largest value.
    """
    count, channels = len(x), int(channel[-1]) + 1
    strength = 1 - np.sqrt(x * x + y * y) / reach
    angle = np.arctan2(y, x) * (BINS / (2 * np.pi))
    whole = np.floor(angle)
    ahead = (angle - whole) * strength
    bins = whole.astype(np.intp)
    first = (np.arange(count)[:, None] * channels + channel) * BINS
    readings = np.zeros(count * channels * BINS)
    for shift, value in ((0, strength), (1, ahead), (-1, strength - ahead)):
        np.maximum.at(readings, (first + (bins + shift) % BINS).ravel(), value.ravel())
    return readings.reshape(count, channels, BINS)
