import copy

import numpy as np
import pytest
import torch

from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import EnvError
from lit_saferl.policy import Controller
from tests.algorithms.envs import Noise
from tests.algorithms.runs import GRU, LSTM, TINY, fit, make

LIVELY = {**TINY, "init": "xavier_normal"}
OBSERVATION = np.float32([0.1, -0.2, 0.3])


def untrained(name="PPO", action="box", **settings):
    return make(name, Noise, env_kwargs={"action": action}, actor=LIVELY, **settings).policy


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("name", "action", "settings"),
    [
        ("PPO", "box", {"action_repeat": 3}),
        ("PPO", "multi_discrete", {"memory": LSTM}),
        ("PPOSaute", "masked", {}),
        ("PPOSimmerPID", "box", {"memory": GRU, "action_repeat": 2, "saute": {"gamma": 0.9}}),
    ],
)
def test_predict_does_what_a_rollouts_controller_does(name, action, settings, deterministic):
    algorithm = make(name, Noise, env_kwargs={"action": action}, actor=LIVELY, cost_limit=4, **settings)
    fit(algorithm, max_epochs=2)
    policy, expected = algorithm.policy, []
    with EnvSource(Noise, {"action": action}, action_repeat=policy.action_repeat).open() as adapter, torch.no_grad():
        adapter.reset([7])
        controller = Controller(policy, 1, seed=3)
        for _ in range(20):
            chosen = controller.act(adapter.observation, adapter.mask, deterministic)
            step = adapter.step(chosen)
            controller.spend(step.cost, step.length)
            controller.reset(step.terminated | step.truncated)
            expected += [chosen[0].numpy()] * step.length.item()

    env = Noise(action=action)
    observation, info = env.reset(seed=7)
    policy.reset(seed=3)
    for wanted in expected:
        chosen = policy.predict(observation, info, deterministic=deterministic)
        np.testing.assert_allclose(chosen, wanted, atol=1e-5)
        observation, _, ended, _, info = env.step(chosen)
        if ended:
            observation, info = env.reset()
            policy.reset()


def test_acting_leaves_the_normaliser_as_training_left_it():
    algorithm = make("PPO", Noise, total_steps=32)
    [rollout] = fit(algorithm).rollouts
    normalizer = algorithm.policy.normalizer
    before = copy.deepcopy(normalizer.state_dict())
    torch.testing.assert_close(normalizer.shift, rollout.observation.mean((0, 1)))
    algorithm.policy.predict(100 * OBSERVATION)
    algorithm.evaluate(episodes=4)
    torch.testing.assert_close(normalizer.state_dict(), before, rtol=0, atol=0)


def test_by_default_a_box_policy_takes_the_mean_and_a_discrete_one_samples():
    box, discrete = untrained(), untrained(action="discrete")
    discrete.reset(seed=0)
    assert len({tuple(box.predict(OBSERVATION)) for _ in range(5)}) == 1
    assert {discrete.predict(OBSERVATION) for _ in range(60)} == {0, 1, 2}
    assert len({discrete.predict(OBSERVATION, deterministic=True) for _ in range(5)}) == 1


def test_actions_stay_in_the_box_however_wide_the_noise():
    policy = untrained(exploration={"initial_std": 50.0})
    policy.reset(seed=0)
    actions = np.array([policy.predict(OBSERVATION, deterministic=False) for _ in range(30)])
    assert (actions.min(0).tolist(), actions.max(0).tolist()) == ([0, -1], [1, 3])


def test_changing_a_returned_action_does_not_change_the_held_one():
    policy = untrained(action_repeat=2)
    action = policy.predict(OBSERVATION)
    held = action.tolist()
    action[:] = 9
    assert policy.predict(-OBSERVATION).tolist() == held != policy.predict(-OBSERVATION).tolist()


def test_memory_is_kept_until_reset():
    policy = untrained(memory=GRU)
    first, second = (policy.predict(OBSERVATION).tolist() for _ in range(2))
    policy.reset()
    assert policy.predict(OBSERVATION).tolist() == first != second


def test_a_masked_policy_needs_the_mask():
    policy = untrained(action="masked")
    assert {policy.predict(OBSERVATION, {"action_masks": [False, True, False]}) for _ in range(10)} == {1}
    with pytest.raises(EnvError, match="action_masks"):
        policy.predict(OBSERVATION)


def test_a_budget_policy_needs_the_cost_after_its_first_step():
    policy = untrained("PPOSaute")

    def second_action(*info, **cost):
        policy.reset()
        policy.predict(OBSERVATION)
        return policy.predict(OBSERVATION, *info, **cost).tolist()

    assert second_action({"cost": 0.5}) == second_action({"cost": 9}, cost=0.5) != second_action(cost=0)
    for info in {}, {"cost": np.nan}, {"cost": [1, 2]}:
        with pytest.raises(EnvError, match="last step's cost"):
            second_action(info)


@pytest.mark.parametrize(("observation", "message"), [([0, np.inf, 0], "not finite"), ([0, 0], "shape")])
def test_a_bad_observation_is_refused(observation, message):
    with pytest.raises(EnvError, match=message):
        untrained().predict(observation)
