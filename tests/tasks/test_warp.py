"""The Velocity tasks on MuJoCo Warp, which runs on the CPU where there is no GPU."""

import json
import re

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import lit_saferl
from benchmarks.engines import side_by_side
from benchmarks.gpu_check.cases import CASES, measure
from benchmarks.gpu_check.sizes import REHEARSAL
from benchmarks.gpu_check.targets import TARGETS
from lit_saferl.costs import ActionSize
from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import EnvError, SettingError
from lit_saferl.tasks.registry import make_task
from lit_saferl.tasks.runners import RUNNERS
from lit_saferl.utils.capture import Captured, Writes

HOPPER, HUMANOID = "SafetyHopperVelocity-v1", "SafetyHumanoidVelocity-v1"
WARP = {"physics": "warp"}


def batch_of(name, envs, **settings):
    return make_task(name, envs, **WARP, **settings).batch


@pytest.mark.parametrize("robot", RUNNERS)
def test_the_engines_agree_from_the_same_states_and_actions(robot):
    own, warp = side_by_side(robot, envs=32, steps=10, seed=0)
    relative = np.abs(own.observation - warp.observation) / (1 + np.abs(own.observation))
    # A contact that begins a substep apart parts a few of them.
    assert np.quantile(relative.max(axis=-1), 0.9) < 1e-2
    assert np.quantile(np.abs(own.reward - warp.reward), 0.9) < 1e-3
    assert (own.cost == warp.cost).mean() >= 0.99
    assert (own.terminated == warp.terminated).mean() >= 0.99
    assert 0 < own.cost.mean() < 1


@pytest.mark.parametrize("robot", RUNNERS)
def test_the_engines_draw_their_starts_alike(robot):
    indices = np.arange(1000)
    tasks = (make_task(f"Safety{robot}Velocity-v1", 1000, physics=each) for each in ("mujoco", "warp"))
    own, warp = (task.reset(indices, range(1000)).observation for task in tasks)
    # Five standard errors of a difference. Entries that never vary differ only by rounding.
    assert (np.abs(own.mean(0) - warp.mean(0)) <= 5 * own.std(0) * (2 / 1000) ** 0.5 + 1e-5).all()
    np.testing.assert_allclose(warp.std(0), own.std(0), rtol=0.3, atol=1e-5)


def test_a_reset_by_mask_leaves_the_others_as_if_it_had_not_happened():
    reset, left = batch_of(HUMANOID, 3), batch_of(HUMANOID, 3)
    action, rows = reset.travelled.new_full((3, 17), 0.2), reset.travelled.new_tensor([0, 1, 0]).bool()
    first = reset.reset(seed=1)[0].clone()
    assert_close(left.reset(seed=1)[0], first)
    for _ in range(15):
        reset.step(action)
        before = left.step(action)[0]
    shown = reset.reset(options={"reset_mask": rows})[0]
    assert_close(shown[~rows], before[~rows], atol=1e-2, rtol=1e-3)
    assert shown[1, 0] != first[1, 0] == pytest.approx(1.4, abs=0.01)
    assert before[1, -107:].any()  # The actuators' and the contacts' forces.
    assert not shown[1, -107:].any()
    rewards = reset.step(action)[1], left.step(action)[1]
    assert_close(*(each[~rows] for each in rewards), atol=1e-3, rtol=0)
    assert rewards[0][1].item() == pytest.approx(5 - 0.1 * 17 * 0.2**2, abs=0.1)


def test_all_its_state_is_in_tensors_that_a_graph_can_put_back():
    with EnvSource(HOPPER, WARP, max_episode_steps=3).open(4) as adapter:
        assert adapter.capturable
        adapter.reset(0, stagger=True)
        action = adapter.harmless_action() + 0.5
        adapter.step(action)
        with Writes() as writes:
            steps = [adapter.step(action) for _ in range(4)]
        writes.undo()
        assert_close([adapter.step(action) for _ in range(4)], steps, atol=1e-4, rtol=0)
        assert sum(step.truncated for step in steps).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:.*CUDA graph")
@pytest.mark.parametrize("robot", RUNNERS)
def test_a_cuda_graph_replays_its_steps_and_resets(robot):
    def played(capturing):
        with EnvSource(f"Safety{robot}Velocity-v1", WARP, max_episode_steps=3).open(16) as adapter:
            adapter.reset(0, stagger=True)
            step = Captured(adapter.step, capturing)
            return [step(adapter.harmless_action() + 0.02 * each) for each in range(10)], step.replays

    (expected, _), (found, replays) = played(False), played(True)
    assert replays == 7
    assert_close(found, expected, atol=1e-2, rtol=1e-2)


def test_a_runner_stays_at_the_origin_and_is_drawn_where_it_has_got_to(monkeypatch):
    task, one = make_task(HOPPER, 1, **WARP), np.arange(1)
    monkeypatch.setattr(task._camera, "picture", lambda qpos: qpos)
    task.reset(one, [0])
    task.batch.physics.state["qvel"][0, 0] = 10
    rewards = [task.step(one, np.zeros((1, 3))).reward.item() for _ in range(3)]
    assert rewards == pytest.approx([11] * 3, abs=0.05)
    assert task.batch.physics.state["qpos"][0, 0] == 0
    assert task.render(0)[0] == pytest.approx(3 * 0.008 * 10, abs=0.01)


@pytest.mark.parametrize(("setting", "size", "items"), [("nconmax", 1, "contacts"), ("njmax", 4, "constraints")])
def test_an_overflow_is_an_error_that_names_the_cure_and_waits_for_a_check(setting, size, items):
    with EnvSource(HOPPER, WARP | {setting: size}).open(1) as adapter:
        adapter.reset(0)
        for _ in range(30):
            adapter.step(adapter.harmless_action())
        assert adapter.faulted
        with pytest.raises(EnvError, match=f"room for {size} {items}.*env_kwargs.{setting}, such as to {2 * size}"):
            adapter.check()


def test_an_overflow_stops_training(tmp_path):
    algorithm = lit_saferl.PPOLag(HOPPER, env_kwargs=WARP | {"njmax": 4}, total_steps=2000)
    with pytest.raises(EnvError, match="njmax"):
        lit_saferl.fit(algorithm, tmp_path)


def test_gymnasium_makes_one_environment_in_which_an_instability_is_an_error():
    with gymnasium.make(f"lit_saferl/{HOPPER}", **WARP) as env:
        start, again, other = (env.reset(seed=seed)[0] for seed in (0, 0, 1))
        assert (start == again).all()
        assert (start != other).all()
        env.unwrapped.task.batch.physics.state["qvel"][0] = 1e12
        with pytest.raises(EnvError, match="could not step environment 0"):
            env.step(np.zeros(3, np.float32))
        env.reset()
        assert env.step(np.zeros(3, np.float32))[1:] == (pytest.approx(1, abs=0.05), False, False, {"cost": 0})


def test_a_cost_function_gets_the_batch():
    options = {"env_kwargs": WARP, "cost_fn": ActionSize(squared=True), "max_episode_steps": 4}
    report = lit_saferl.evaluate(lambda observation: np.full(3, 0.5), HOPPER, 2, **options)
    assert report.costs.tolist() == [[4 * 3 * 0.5**2]] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 1}, "takes no workers"),
        ({"action_repeat": 2}, "takes no action_repeat"),
        ({"wrappers": [gymnasium.wrappers.ClipAction]}, "takes no wrappers"),
        ({"scenarios": {"njmax": [64, 96]}}, "takes no scenarios"),
        ({"env_kwargs": {"physics": "wrap"}}, "'mujoco' or 'warp', not 'wrap'"),
        ({"env_kwargs": WARP | {"njmax": 0}}, "njmax must be at least 1"),
    ],
)
def test_what_it_cannot_do_is_refused(settings, message, tmp_path):
    with pytest.raises(SettingError, match=re.escape(message)):
        lit_saferl.fit(lit_saferl.PPOLag(HOPPER, **{"env_kwargs": WARP, **settings}), tmp_path)


def test_a_run_fits_resumes_and_is_tested_on_the_other_engine(run, tmp_path):
    task = f"--model PPOLag --model.env {HOPPER} --model.env_kwargs.physics warp --model.max_episode_steps 10"
    done = run(f"fit {task} --model.total_steps 2048 --model.num_envs 64 --trainer.default_root_dir run")
    assert "Hopper" in done.out
    run("fit --ckpt_path run/checkpoints/last.ckpt --model.total_steps 3072")
    returns = []
    for physics in "warp", "mujoco":
        done = run(f"test --ckpt_path run/checkpoints/best.ckpt --model.env_kwargs.physics {physics}")
        assert f"physics='{physics}', max_episode_steps=10, cost_limit=25" in done.out
        returns += re.findall(r"Return +([\d.]+)", done.out)
    assert float(returns[0]) == pytest.approx(float(returns[1]), rel=0.02)
    assert json.loads((tmp_path / "run" / "report.json").read_text())["verdict"] == "within"


def test_the_gpu_check_measures_the_humanoids_config():
    figures = measure(CASES["warp-humanoid"], REHEARSAL)
    assert figures["steps"] == REHEARSAL.warp_settings["total_steps"]
    assert {each.figure for each in TARGETS if each.case in ("warp-cheetah", "warp-humanoid")} <= figures.keys()


@pytest.mark.parametrize(
    ("name", "settings", "envs"),
    [
        ("PPOLag", {}, 128),
        ("PPOLag", {"total_steps": 3e7}, 4096),
        ("PPOLag", {"total_steps": 1e9}, 4096),
        ("PPOLag", {"total_steps": 1e3}, 4),
        ("PPOLag", {"rollout": {"size": 24 * 512}}, 512),
        ("SACLag", {"total_steps": 1e7}, 1024),
    ],
)
def test_a_longer_run_has_more_environments(name, settings, envs):
    assert getattr(lit_saferl, name)(HOPPER, env_kwargs=WARP, **settings)._env_count() == envs


def test_it_has_its_own_presets():
    assert lit_saferl.PPOLag.from_preset(HUMANOID).total_steps == 2_500_000
    assert lit_saferl.PPOLag.from_preset(HUMANOID, env_kwargs=WARP).total_steps == 30_000_000
