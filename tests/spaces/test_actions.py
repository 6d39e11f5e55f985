import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from lit_saferl.errors import EnvError
from lit_saferl.spaces import ActionCodec


def test_a_box_is_scaled_where_it_has_both_bounds():
    codec = ActionCodec(spaces.Box(np.float32([0, -4, 0, -np.inf]), np.float32([1, 2, np.inf, np.inf])))
    action = torch.tensor([[0.0, 0.5, 3.0, -7.0], [2.0, -2.0, -3.0, 7.0]])
    assert codec.to_env(action).tolist() == [[0.5, 0.5, 3, -7], [1, -4, 0, 7]]


@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.sampled_from([np.float16, np.float32, np.float64]))
def test_rounding_never_leaves_the_box(low, width, dtype):
    space = spaces.Box(np.array([low], dtype), np.array([low + width], dtype), dtype=dtype)
    for action in ActionCodec(space).to_env(torch.tensor([[-9.0], [-1.0], [0.99999], [1.0], [9.0]])):
        assert action.numpy() in space


@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
def test_a_box_keeps_its_shape(shape):
    codec = ActionCodec(spaces.Box(-1, 1, shape))
    assert codec.to_env(torch.zeros(5, codec.size, dtype=torch.float64)).shape == (5, *shape)


def test_discrete_indices_are_counted_from_the_spaces_start():
    single, several = ActionCodec(spaces.Discrete(3, start=-1)), ActionCodec(spaces.MultiDiscrete([2, 3], start=[5, 0]))
    assert (single.choices, single.size, several.choices, several.size) == ((3,), 1, (2, 3), 2)
    assert single.to_env(torch.tensor([[0], [2]])).tolist() == [-1, 1]
    assert several.to_env(torch.tensor([[1, 2]])).tolist() == [[6, 2]]


@pytest.mark.parametrize("raw", [[0, 1, 1, 0, 0], (np.array([0, 1]), [1, 0, 0]), torch.tensor([0, 1, 1, 0, 0])])
def test_a_mask_comes_flat_or_by_head(raw):
    mask = ActionCodec(spaces.MultiDiscrete([2, 3])).flatten_mask(raw)
    assert (mask.tolist(), mask.dtype) == ([False, True, True, False, False], bool)


@pytest.mark.parametrize(
    ("raw", "message"), [([1, 1], "needs 5 flags"), ("all", "needs 5 flags"), ([1, 1, 0, 0, 0], "of head 1")]
)
def test_a_bad_mask_is_refused(raw, message):
    with pytest.raises(EnvError, match=message):
        ActionCodec(spaces.MultiDiscrete([2, 3])).flatten_mask(raw)


@pytest.mark.parametrize("space", [spaces.MultiBinary(2), spaces.Dict(), spaces.Box(0, 3, (1,), np.int64)])
def test_unsupported_spaces_are_refused(space):
    with pytest.raises(EnvError, match="Box of floats, Discrete or MultiDiscrete"):
        ActionCodec(space)
