"""An environment that fails or hangs in the middle of a run."""

import ctypes
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import lightning
import psutil
import pytest

import lit_saferl
from lit_saferl.envs import workers
from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import EnvError
from tests.envs.counting import Counter, Faulty, push

HANG_SECONDS = 8


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(workers, "SECONDS_TO_CLOSE", 0.5)


def run(env, stage="fit", **settings):
    small = {"total_steps": 100, "rollout": {"size": 6}, "optimization": {"batch_size": 6, "passes": 1}}
    algorithm = lit_saferl.PPO(env, num_envs=1, max_episode_steps=3, **small, **settings)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    getattr(lightning.Trainer(accelerator="cpu", enable_model_summary=False, **quiet), stage)(algorithm)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: sys.exit("licence expired"), "licence expired"),
        (lambda *_: os._exit(3), "exit code 3"),
        (lambda o, r, t, c, i: (o, r, t, c, {}), "no cost at step 2"),
    ],
)
def test_a_workers_failure_in_training_is_reported_as_itself(fault, message):
    with pytest.raises(EnvError, match=message):
        run(partial(Faulty, fault), workers=1)


def test_a_hung_worker_does_not_hide_anothers_failure():
    def fault(observation, *rest):
        return 1 / 0 if observation[1] else time.sleep(HANG_SECONDS)

    with EnvSource(partial(Faulty, fault)).open(2, workers=2) as adapter:
        adapter.reset(0)
        push(adapter, 0, 1)
        with pytest.raises(EnvError, match="ZeroDivisionError"):
            push(adapter, 0, 1)


@pytest.mark.parametrize(("stage", "count"), [("fit", 1), ("fit", 0), ("test", 1)])
def test_sigterm_ends_a_run_whose_environment_hangs(stage, count, monkeypatch, capfd):
    monkeypatch.setattr("lit_saferl.envs.watchdog.PATIENCE_SECONDS", 0.3)
    parent, before = os.getpid(), set(multiprocessing.active_children())

    def hang(*step):
        os.kill(parent, signal.SIGTERM)
        time.sleep(HANG_SECONDS)
        raise AssertionError("The run waited for the environment.")

    with pytest.raises(SystemExit) as stop:
        run(partial(Faulty, hang), stage, workers=count)
    assert stop.value.code == 143
    assert "has not answered" in capfd.readouterr().err
    assert set(multiprocessing.active_children()) <= before


def test_a_slow_environment_that_answers_finishes_its_epoch_after_sigterm(monkeypatch, capfd):
    monkeypatch.setattr("lit_saferl.envs.watchdog.PATIENCE_SECONDS", 1.0)
    steps = []

    class Slow(Counter):
        def step(self, action):
            if steps or self.state[0] == 1:
                os.kill(os.getpid(), signal.SIGTERM)
                steps.append(time.sleep(0.3))
            return super().step(action)

    with pytest.raises(SystemExit) as stop:
        run(Slow)
    assert (stop.value.code, len(steps)) == (143, 5)
    assert "has not answered" not in capfd.readouterr().err


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_no_process_outlives_a_killed_parent_and_healthy_workers_close(tmp_path):
    class Hanging(Counter):
        def step(self, action):
            if action[0] == 3:
                (tmp_path / "hung").touch()
                ctypes.PyDLL(None).sleep(10 * HANG_SECONDS)  # Native code that keeps the GIL.
            return super().step(action)

        def close(self):
            (tmp_path / "closed").touch()

    def train():
        push(EnvSource(Hanging).open(2, workers=2), 0, 3)

    parent = multiprocessing.get_context("fork").Process(target=train)
    parent.start()
    children = []
    try:
        assert wait_until((tmp_path / "hung").exists)
        children = psutil.Process(parent.pid).children()
        parent.kill()
        assert len(children) >= 2
        assert wait_until(lambda: not any(map(is_alive, children)))
        assert (tmp_path / "closed").exists()
    finally:
        for process in parent, *children:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        parent.join()
