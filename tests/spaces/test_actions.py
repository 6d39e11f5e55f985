import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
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


MIXED = spaces.Dict(
    [("gear", spaces.Discrete(3, start=1)), ("rest", spaces.Tuple([spaces.Box(0, 2, (2,)), spaces.MultiBinary(1)]))]
)


def test_a_policy_emits_continuous_numbers_first_and_the_environment_gets_its_own_order():
    codec, row = ActionCodec(MIXED), torch.tensor([[-1.0, 0.5, 2, 1]])
    assert (codec.continuous, codec.choices) == (2, (3, 2))
    flat = codec.to_env(row)
    assert flat.tolist() == [[3, 0, 1.5, 1]]
    assert codec.from_env(flat).equal(row)
    action = codec.one(flat.numpy(), 0)
    assert action in MIXED
    assert (action["gear"], action["rest"][0].tolist(), action["rest"][1].tolist()) == (3, [0, 1.5], [1])
    assert codec.flatten(action).tolist() == [3, 0, 1.5, 1]


def test_a_narrow_integer_box_is_choices_and_a_wide_one_is_rounded():
    narrow, wide = (ActionCodec(spaces.Box(-1, high, (1,), np.int32)) for high in (2, 98))
    assert (narrow.choices, wide.choices) == ((4,), ())
    assert narrow.to_env(torch.tensor([[3]])).tolist() == [[2]]
    # Each of the 100 values has a fiftieth of [-1, 1].
    amounts = wide.to_env(torch.tensor([[-5], [-0.981], [-0.979], [0.999]]))
    assert (amounts.ravel().tolist(), amounts.dtype) == ([-1, -1, 0, 98], torch.int32)


LEAVES = st.sampled_from(
    [
        spaces.Discrete(4, start=10**9),
        spaces.MultiDiscrete([[2, 3], [4, 1]]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(0.1, 0.7, (), np.float64),
        spaces.Box(-0.3, 0.3, (2,), np.float16),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(0, 255, (1,), np.uint8),
        spaces.Box(-np.inf, np.inf, (1,), np.int64),
    ]
)


def composites(inner):
    entries = st.lists(inner, min_size=1, max_size=3)
    return entries.map(spaces.Tuple) | entries.map(lambda each: spaces.Dict(dict(zip("abc", each, strict=False))))


@given(st.recursive(LEAVES, composites, max_leaves=5), st.floats(-3, 3))
def test_every_action_is_inside_its_space_and_comes_back_from_it(space, level):
    codec = ActionCodec(space)
    flat = codec.to_env(torch.tensor([[level] * codec.continuous + [count - 1 for count in codec.choices]] * 2)).numpy()
    assert codec.one(flat, 1) in space
    assert codec.structure(flat) in batch_space(space, 2)
    assert np.allclose(codec.flatten_batch(codec.structure(flat)), flat.reshape(2, -1), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "raw", [[1, 0, 1, 1, 1], {"gear": [1, 0, 1]}, {"gear": np.int8([1, 0, 1]), "rest": (None, [[1, 1]])}]
)
def test_a_composite_mask_comes_flat_or_shaped_as_the_space(raw):
    assert ActionCodec(MIXED).flatten_mask(raw).tolist() == [True, False, True, True, True]


@pytest.mark.parametrize("raw", [{"gaer": [1, 0, 1]}, {"gear": [1, 0]}, {"rest": (None, [1])}])
def test_a_composite_mask_that_does_not_fit_is_refused(raw):
    with pytest.raises(EnvError, match="needs 5 flags"):
        ActionCodec(MIXED).flatten_mask(raw)


@pytest.mark.parametrize(("space", "message"), [(spaces.Text(3), "not supported"), (spaces.Dict(), "is empty")])
def test_unsupported_spaces_are_refused(space, message):
    with pytest.raises(EnvError, match=message):
        ActionCodec(space)
