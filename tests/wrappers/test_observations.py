import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from lit_saferl import wrappers
from lit_saferl.errors import EnvError
from tests.wrappers.counter import Counter, Sampler, cost_of

SCALAR = Box(-1, 2, ())
AGENTS = {"keep_agent_axis": True}


@pytest.mark.parametrize("values", [5, 6])
@pytest.mark.parametrize(
    ("name", "settings", "space", "shape"),
    [
        ("FlattenObservation", {}, Dict(a=Box(0, 1, (2, 3)), b=Discrete(3, start=1)), (9,)),
        ("FlattenObservation", AGENTS, Box(0, 255, (3, 2, 2), np.uint8), (3, 4)),
        (
            "FlattenObservation",
            AGENTS,
            Dict(a=Box(0, 1, (2,)), b=MultiDiscrete([3, 3]), c=MultiBinary([2, 2])),
            (2, 6),
        ),
        ("FlattenObservation", AGENTS, Tuple([Dict(a=Discrete(3), b=SCALAR)] * 2), (2, 4)),
        ("AppendStepCount", {}, Box(0, 255, (2,), np.uint8), (3,)),
        ("AppendStepCount", {}, Box(-1, 1, (3, 2), np.float64), (3, 3)),
        ("AppendStepCount", {}, SCALAR, (2,)),
        ("AppendStepCount", {}, Discrete(3, start=-1), (4,)),
        ("DuplicateObservation", {}, Dict(a=Discrete(3)), None),
        ("ScalarToVector", {}, SCALAR, (1,)),
        ("ScalarToVector", {}, Dict(a=SCALAR, b=Tuple([SCALAR, Discrete(2)])), None),
        ("ActionMaskToInfo", {}, Dict(action_mask=MultiBinary(2), observation=Box(0, 1, (3,))), (3,)),
    ],
)
def test_the_space_is_true_and_the_cost_comes_through(name, settings, space, shape, values):
    env = getattr(wrappers, name)(Sampler(space, values), **settings)
    assert env.observation_space.shape == shape
    assert env.reset()[0] in env.observation_space
    for _ in range(5):
        step = env.step(0)
        assert step[0] in env.observation_space
        assert (len(step), cost_of(step)) == (values, 0.7)


def test_each_agent_keeps_its_own_row():
    env = wrappers.FlattenObservation(Sampler(Dict(a=Box(0, 9, (2, 2)), b=MultiDiscrete([2, 2]))), **AGENTS)
    flat = env.observation({"a": np.array([[1, 2], [3, 4]]), "b": np.array([1, 0])})
    assert flat.tolist() == [[1, 2, 0, 1], [3, 4, 1, 0]]


def test_the_step_count_outgrows_a_byte_and_restarts():
    env = wrappers.AppendStepCount(Sampler(Box(7, 7, (1,), np.uint8)))
    env.reset()
    assert [env.step(0)[0] for _ in range(300)][-1].tolist() == [7, 300]
    assert env.reset()[0].tolist() == [7, 0]


def test_the_step_count_follows_an_auto_reset():
    env = wrappers.AppendStepCount(wrappers.AutoReset(Counter(length=2)))
    env.reset()
    steps = [env.step(0) for _ in range(3)]
    assert [step[0].tolist() for step in steps] == [[1, 1], [0, 0], [1, 1]]
    assert steps[1][-1]["final_obs"].tolist() == [2, 2]


def test_the_critic_has_its_own_copy():
    observation = wrappers.DuplicateObservation(Counter()).reset()[0]
    observation["policy"] += 1
    assert observation == {"policy": 1, "critic": 0}


def test_only_scalars_are_widened_and_key_order_is_kept():
    env = wrappers.ScalarToVector(Sampler(Dict([("z", SCALAR), ("a", Box(0, 1, (2, 2)))])))
    assert list(env.observation_space.items()) == [("z", Box(-1, 2, (1,))), ("a", Box(0, 1, (2, 2)))]
    assert env.observation({"z": 1.5, "a": np.eye(2)})["z"].tolist() == [1.5]


def test_a_mask_moves_out_of_the_observation():
    env = wrappers.ActionMaskToInfo(Sampler(Dict(legal=MultiBinary(9), a=Discrete(2), b=Discrete(3))), "legal")
    assert env.observation_space == Dict(a=Discrete(2), b=Discrete(3))
    for move in (env.reset, lambda: env.step(0)):
        observation, *_, info = move()
        original = env.unwrapped.observation
        assert observation == {"a": original["a"], "b": original["b"]}
        assert info["action_masks"].tolist() == original["legal"].tolist()


def test_a_mask_moves_within_info():
    env = wrappers.ActionMaskToInfo(Sampler(Discrete(2), info={"action_mask": [1, 0]}))
    assert env.reset()[1] == {"action_masks": [1, 0]}
    assert env.step(0)[4] == {"action_masks": [1, 0], "cost": 0.7}


@pytest.mark.parametrize(
    ("name", "settings", "space", "message"),
    [
        ("FlattenObservation", {}, Sequence(Discrete(2)), "no fixed size"),
        ("FlattenObservation", AGENTS, Discrete(2), "no first axis"),
        ("FlattenObservation", AGENTS, Dict(a=Box(0, 1, (2,)), b=Box(0, 1, (3,))), "number of agents"),
        ("FlattenObservation", AGENTS, Tuple([Discrete(2), Discrete(3)]), "different sizes"),
        ("AppendStepCount", {}, Dict(a=SCALAR), "FlattenObservation before it"),
        ("ActionMaskToInfo", {}, Discrete(2), "found no 'action_mask'"),
    ],
)
def test_an_unfit_space_is_explained(name, settings, space, message):
    with pytest.raises(EnvError, match=message):
        getattr(wrappers, name)(Sampler(space), **settings).reset()


def test_gymnasium_can_rebuild_a_wrapped_environment():
    env = wrappers.FrameSkip(wrappers.AppendStepCount(wrappers.AutoReset(gymnasium.make("CartPole-v1"))), 3)
    rebuilt = gymnasium.make(env.spec)
    rebuilt.reset(seed=0)
    assert rebuilt.step(0)[0][-1] == 3
