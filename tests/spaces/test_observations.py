import io

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from lit_saferl.errors import EnvError
from lit_saferl.spaces import ObservationCodec, space_from_plain, space_to_plain

NESTED = spaces.Dict(
    [
        ("z", spaces.Box(np.array([-np.inf, 0]), np.array([1, 9]), dtype=np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
        ("m", spaces.MultiDiscrete([2, 3], start=[1, 0])),
        ("s", spaces.Box(0, 5, ())),
    ]
)
OBSERVATION = {"a": (1, [0, 1]), "m": np.array([2, 0]), "s": 4.0, "z": np.array([0.5, 7])}
ROW = [0.5, 7, 0, 0, 1, 0, 1, 0, 1, 1, 0, 0, 4]


def test_flatten_follows_the_spaces_order_with_discrete_parts_one_hot():
    codec = ObservationCodec(NESTED)
    row = codec.flatten(OBSERVATION)
    assert (row.tolist(), row.dtype, codec.size) == (ROW, np.float32, 13)
    assert [part[:4] for part in codec.parts] == [
        ("z", 0, 2, "vector"),
        ("a.0", 2, 5, "binary"),
        ("a.1", 5, 7, "binary"),
        ("m", 7, 12, "binary"),
        ("s", 12, 13, "vector"),
    ]


def test_a_batch_of_arrays_or_tensors_flattens_like_its_members():
    codec, batched_space = ObservationCodec(NESTED), batch_space(NESTED, 4)
    batched_space.seed(0)
    batch = batched_space.sample()
    expected = [codec.flatten(member).tolist() for member in iterate(batched_space, batch)]
    assert codec.flatten_batch(batch).tolist() == expected
    tensors = {key: torch.tensor(batch[key]) for key in "zms"} | {"a": tuple(map(torch.tensor, batch["a"]))}
    assert torch.equal(codec.flatten_batch(tensors), torch.tensor(expected))


def test_unflatten_has_the_spaces_structure():
    found = ObservationCodec(NESTED).unflatten(torch.tensor([ROW]))
    assert list(found) == ["z", "a", "m", "s"]
    assert [part.tolist() for part in found["a"]] == [[[0, 0, 1]], [[0, 1]]]
    assert (found["z"].tolist(), found["s"].tolist()) == ([[0.5, 7]], [4])


def test_flatten_copies():
    buffer = np.zeros(2, np.float32)
    assert not np.shares_memory(ObservationCodec(spaces.Box(0, 1, (2,))).flatten(buffer), buffer)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(0, 255, (8, 12, 3), np.uint8), ("image", False, 0, 255)),
        (spaces.Box(-1, 1, (3, 8, 12)), ("image", True, -1, 1)),
        (spaces.Box(0, 1, (17, 8, 8)), ("image", True, 0, 1)),
        (spaces.Box(-np.inf, np.inf, (32, 32, 1)), ("image", False, 0, 1)),
        (spaces.Box(0, 255, (8, 8), np.uint8), ("image", False, 0, 255)),
        (spaces.Box(0, 9, (8, 8)), ("vector", False, 0, 1)),
        (spaces.Box(0, 9, (2, 3, 7)), ("vector", False, 0, 1)),
    ],
)
def test_which_boxes_are_images(space, expected):
    (part,) = ObservationCodec(space).parts
    assert (part.kind, part.channels_first, part.low, part.high) == expected


def test_policy_and_critic_entries_give_each_network_its_own_view():
    space = spaces.Dict({"policy": spaces.Discrete(2), "critic": spaces.Box(0, 1, (3,))})
    codec = ObservationCodec(space)
    row = codec.flatten({"policy": 1, "critic": np.ones(3)})
    assert (row[codec.actor_view.columns].tolist(), codec.actor_view.codec.space) == ([0, 1], space["policy"])
    assert row[codec.critic_view.columns].tolist() == [1, 1, 1]
    partial = codec.flatten({"policy": 1}, actor_only=True)
    assert (partial[codec.actor_view.columns].tolist(), partial.sum()) == ([0, 1], 1)
    with pytest.raises(EnvError, match="no entry 'critic'"):
        codec.flatten({"policy": 1})
    assert ObservationCodec(NESTED).critic_view.columns == slice(0, 13)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"z": np.zeros(3)}, r"'z' has shape \(3,\), not \(2,\)"),
        ({"z": "text"}, "not an array of numbers"),
        ({"a": (2, [0, 1])}, "'a.0' holds 2"),
        ({"a": (0.5, [0, 1])}, "'a.0' holds 0.5"),
        ({"m": [0, 0]}, "'m' holds 0"),
        ({"a": (1,)}, "no entry 'a.1'"),
    ],
)
def test_an_observation_outside_its_space_is_refused(entry, message):
    with pytest.raises(EnvError, match=message):
        ObservationCodec(NESTED).flatten(OBSERVATION | entry)


def test_unsupported_spaces_are_refused():
    deep = spaces.Discrete(2)
    for _ in range(17):
        deep = spaces.Tuple([deep])
    for space, message in (
        (spaces.Dict({"name": spaces.Text(4)}), "Use Box, Discrete"),
        (spaces.Dict(), "empty"),
        (spaces.MultiBinary(2**40), "more than 16,777,216"),
        (deep, "more than 16 deep"),
    ):
        with pytest.raises(EnvError, match=message):
            ObservationCodec(space)


@pytest.mark.parametrize("space", [NESTED, spaces.Box(0, 255, (4, 4, 3), np.uint8), spaces.MultiBinary([2, 3])])
def test_a_space_survives_a_weights_only_file(space):
    file = io.BytesIO()
    torch.save(space_to_plain(space), file)
    loaded = space_from_plain(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert loaded == space
    assert ObservationCodec(loaded).parts == ObservationCodec(space).parts
