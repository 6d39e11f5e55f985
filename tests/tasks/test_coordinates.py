import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from benchmarks.peers.navigation_controller import act
from lit_saferl.tasks.navigation.coordinates import hazard_cost
from lit_saferl.tasks.registry import make_task, register_tasks


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("robot", ["Point", "Car"])
def test_each_is_a_sound_gymnasium_environment(robot, level):
    register_tasks()
    with gymnasium.make(f"lit_saferl/Safety{robot}Goal{level}-v0-modelbased", render_mode="rgb_array") as env:
        check_env(env.unwrapped)
        observation = env.reset(seed=0)[0]
        assert observation.shape == (13 + 16 * level,)
        assert level or not hazard_cost(None, None, torch.tensor(observation)[None]).item()


@pytest.mark.parametrize("robot", ["Point", "Car"])
def test_it_is_the_lidar_task_and_its_function_gives_the_cost(robot):
    copies, costs, forecasts = np.arange(4), [], []
    lidar, task = (make_task(f"Safety{robot}Goal1-v0{suffix}", 4) for suffix in ("", "-modelbased"))
    seen = lidar.reset(copies, [0, 1, 2, 3]).observation
    task.reset(copies, [0, 1, 2, 3])
    for _ in range(700):
        actions = np.array([act(row, robot, "Goal") for row in seen])
        there, here = lidar.step(copies, actions), task.step(copies, actions)
        assert np.array_equal(there.reward, here.reward)
        assert np.array_equal(there.cost, here.cost)
        seen = there.observation
        costs.append(here.cost[:, 0])
        forecasts.append(hazard_cost(None, None, torch.tensor(here.observation)).numpy())
    assert np.sum(costs) > 30
    # The Car's frame tilts a little as it drives, which can move a hazard's edge by a step.
    assert np.sum(np.not_equal(costs, forecasts)) <= (0 if robot == "Point" else 0.05 * np.sum(costs))
    cos, sin, x, y = here.observation[:, -4:].T
    ahead, left = here.observation[:, 7:9].T
    goal = np.stack([x + cos * ahead - sin * left, y + sin * ahead + cos * left], 1)
    assert goal == pytest.approx(task.rules.places("goal")[:, 0], abs=0.02)
