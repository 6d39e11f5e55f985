import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn, tensor
from torch.testing import assert_close

from lit_saferl.nets.encoder import Encoder
from lit_saferl.nets.mlp import MLP, Network
from lit_saferl.nets.recurrent import Memory, Recurrent
from lit_saferl.spaces import ObservationCodec


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("tanh", -0.7616),
        ("relu", 0),
        ("elu", -0.6321),
        ("silu", -0.2689),
        ("sigmoid", 0.2689),
        ("softplus", 0.3133),
        ("identity", -1),
    ],
)
def test_the_activation_applies_to_hidden_layers_only(activation, expected):
    mlp = MLP(1, 1, Network(hidden=(1,), activation=activation, init="orthogonal"))
    for layer in mlp.layers:
        layer.weight.data.fill_(-1)
    assert mlp(tensor([[1.0]])).item() == pytest.approx(-expected, abs=1e-4)


@pytest.mark.parametrize(
    ("init", "std"),
    [("orthogonal", 0.1414), ("kaiming_uniform", 0.0577), ("xavier_normal", 0.1), ("xavier_uniform", 0.1)],
)
def test_each_initialisation_has_its_spread(init, std):
    assert MLP(100, 1, Network(hidden=(100,), init=init)).layers[0].weight.std().item() == pytest.approx(std, rel=0.03)


@pytest.mark.parametrize(("cell", "kind"), [("gru", nn.GRU), ("lstm", nn.LSTM)])
def test_sequences_match_torchs_and_restart_where_an_episode_begins(cell, kind):
    ours, theirs = Recurrent(2, Memory(cell=cell, size=3)), kind(2, 3)
    theirs.load_state_dict({f"{name}_l0": value for name, value in ours.cell.state_dict().items()})
    values, state = torch.randn(6, 2), torch.randn(6, ours.state_size)
    output, _ = ours(values, state, tensor([False, False, True, True, False, False]), span=3)
    start = state[:1] if cell == "gru" else state[:1].chunk(2, -1)
    assert_close(output, torch.cat([theirs(values[:2], start)[0], theirs(values[2:3])[0], theirs(values[3:])[0]]))


@pytest.mark.parametrize("side", [6, 40])
def test_a_picture_gives_the_same_features_in_either_channel_order_and_range(side):
    def features(space, pixels):
        torch.manual_seed(0)
        return Encoder(ObservationCodec(space).actor_view, 0, None)(pixels.flatten(1))

    pixels = torch.randint(256, (2, side, side, 3)).float()
    last = features(spaces.Box(0, 255, (side, side, 3), np.uint8), pixels)
    assert_close(features(spaces.Box(0, 1, (3, side, side)), pixels.permute(0, 3, 1, 2) / 255), last)
    assert not torch.equal(last[0], last[1])


def test_a_view_keeps_its_own_columns_and_the_extra_features():
    codec = ObservationCodec(spaces.Dict([("policy", spaces.Box(0, 9, (1,))), ("critic", spaces.Box(0, 9, (2,)))]))
    row = tensor([[*codec.flatten({"policy": [1.0], "critic": [2.0, 3.0]}).tolist(), 8, 9]])
    assert Encoder(codec.actor_view, 2, None)(row).tolist() == [[1, 8, 9]]
    assert Encoder(codec.critic_view, 2, None)(row).tolist() == [[2, 3, 8, 9]]


@pytest.mark.parametrize(
    ("inputs", "hidden", "widths"), [(48, None, [64, 64]), (49, None, [128, 128]), (49, (8,), [8]), (49, (), [])]
)
def test_a_network_is_wider_on_many_inputs_unless_its_layers_are_given(inputs, hidden, widths):
    assert [layer.out_features for layer in MLP(inputs, 1, Network(hidden)).linears] == [*widths, 1]
