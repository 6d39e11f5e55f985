import numpy as np
import pytest

from lit_saferl.datasets.dataset import TENSORS


@pytest.fixture
def arrays():
    """Three episodes: two steps to a termination, then twice three steps to the time limit."""
    observation = np.array([[0, 0.5], [1, 1.5], [10, -0.25], [11, 2], [12, 3], [20, 4], [21, 5], [22, 1234.5]])
    following = np.array([[1, 1.5], [2, 9], [11, 2], [12, 3], [13, 8], [21, 5], [22, 1234.5], [23, 7]])
    return {
        "observation": observation,
        "action": np.array([[0], [4], [1], [2], [3], [0.5], [1.5], [2.5]]),
        "reward": np.array([1, 2, 3, 4, 5, 6, 7, 8.5]),
        "cost": np.array([0, 1, 1, 1, 0.5, 0, 2, 2]),
        "next_observation": following,
        "terminated": np.array([0, 1, 0, 0, 0, 0, 0, 0], bool),
        "truncated": np.array([0, 0, 0, 0, 1, 0, 0, 1], bool),
    }


@pytest.fixture
def same(arrays):
    """Asserts that a dataset holds `arrays`, in the stated shapes and types."""

    def check(dataset):
        for name in TENSORS:
            flag = name in ("terminated", "truncated")
            expected = arrays[name] if flag else arrays[name].reshape(8, -1).astype(np.float32)
            np.testing.assert_array_equal(getattr(dataset, name).numpy(), expected, name, strict=True)

    return check
