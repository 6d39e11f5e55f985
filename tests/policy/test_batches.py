"""`predict` on a batch is `predict` on each row."""

import copy

import gymnasium
import numpy as np
import pytest
import torch

from lit_saferl.errors import EnvError, SettingError
from tests.algorithms.envs import Noise
from tests.algorithms.runs import GRU, fit, make


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("SACLag", {}, {}),
        ("PPOLag", {"observation": "discrete", "action": "masked"}, {}),
        ("PPOSaute", {"observation": "dict", "action": "mixed"}, {"memory": GRU, "action_repeat": 2}),
    ],
)
def test_a_vector_environment_s_rows_are_separate_episodes(name, env, settings):
    fit(algorithm := make(name, Noise, env_kwargs=env, **settings))
    policy, codec = algorithm.policy, algorithm.policy.action_codec
    singles = [copy.deepcopy(policy) for _ in range(3)]
    vector = gymnasium.vector.SyncVectorEnv([lambda: Noise(**env)] * 3, autoreset_mode="SameStep")
    observations, info = vector.reset(seed=0)
    for _ in range(20):
        actions = policy.predict(observations, info, deterministic=True)
        assert actions in vector.action_space
        for row, observation in enumerate(gymnasium.vector.utils.iterate(vector.observation_space, observations)):
            own = {key: info[key][row] for key in info.keys() & {"cost", "action_masks"}}
            alone = singles[row].predict(observation, own, deterministic=True)
            assert codec.flatten(alone) == pytest.approx(codec.flatten_batch(actions)[row], abs=1e-5)
        observations, _, ended, _, info = vector.step(actions)
        policy.reset(ended=ended)
        for row in np.flatnonzero(ended):
            singles[row].reset()


def test_forms_and_sizes_of_a_batch():
    policy = make("PPO", Noise, env_kwargs={"observation": "privileged"}).policy
    one = {"policy": np.zeros(3)}
    assert policy.predict(one).shape == (2,)
    assert policy.predict([one] * 4).shape == (4, 2)
    assert policy.predict({"policy": torch.zeros(1, 3)}).shape == (1, 2)


def test_a_policy_with_memory_keeps_its_batch_until_it_is_reset():
    policy = make("PPO", Noise, memory=GRU).policy
    policy.predict(np.zeros((4, 3)))
    with pytest.raises(SettingError, match="middle of 4 episode"):
        policy.predict(np.zeros(3))
    policy.reset()
    assert policy.predict(np.zeros(3)).shape == (2,)


def test_each_row_needs_a_mask():
    policy = make("PPO", Noise, env_kwargs={"action": "masked"}).policy
    assert policy.predict(np.zeros((3, 3)), action_masks=np.eye(3)).tolist() == [0, 1, 2]
    with pytest.raises(EnvError, match="needs 3 action masks"):
        policy.predict(np.zeros((3, 3)), action_masks=np.eye(3)[:2])
