import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageSequence

from lit_saferl.errors import EnvError, SettingError
from lit_saferl.wrappers import RecordGif
from lit_saferl.wrappers.gif import GifWriter
from tests.wrappers.counter import Counter, cost_of


def read(path):
    """Each frame's top left red value, and its duration in milliseconds."""
    with Image.open(path) as gif:
        frames = [(f.convert("RGB").getpixel((0, 0))[0], f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    return [red for red, _ in frames], [duration for _, duration in frames]


@pytest.mark.parametrize("fps", [0.5, 20, 30, 50, 60, 125, 500])
def test_the_frame_rate_is_kept(fps, tmp_path):
    with GifWriter(tmp_path / "a.gif", fps) as writer:
        for red in range(200):
            writer.add(np.full((4, 4, 3), red, np.uint8))
    reds, durations = read(tmp_path / "a.gif")
    assert sum(durations) == pytest.approx(200 * 1000 / fps, abs=25)
    assert min(durations) >= 20
    assert (reds[0], reds[-1]) == (0, 199)
    assert fps > 50 or reds == list(range(200))


def test_memory_does_not_grow_with_the_frames(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    with GifWriter(tmp_path / "a.gif", 30) as writer:
        writer.add(noise)
        tracemalloc.start()
        for _ in range(200):
            writer.add(noise)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < (tmp_path / "a.gif").stat().st_size / 3


@pytest.mark.parametrize("values", [4, 5, 6])
def test_chosen_episodes_are_recorded_and_no_file_is_overwritten(values, tmp_path):
    (tmp_path / "run.gif").write_text("mine")
    env = RecordGif(Counter(values, length=3, render_mode="rgb_array"), tmp_path / "run.gif", every=2)
    env.reset()
    for steps in (3, 3, 2):
        env.reset()
        assert [cost_of(env.step(0)) for _ in range(steps)] == [0.5, 1, 1.5][:steps]
    assert read(tmp_path / "run-2.gif")[0] == [0, 40, 80], "an unfinished file is already a GIF"
    env.close()
    env.close()
    assert env.unwrapped.closed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run-1.gif", "run-2.gif", "run.gif"]
    assert (tmp_path / "run.gif").read_text() == "mine"
    assert read(tmp_path / "run-1.gif") == ([0, 40, 80, 120], [50] * 4)
    assert (tmp_path / "run-2.gif").read_bytes().endswith(b"\0;")


def test_bad_settings_and_frames_are_explained(tmp_path):
    with pytest.raises(EnvError, match="rgb_array"):
        RecordGif(Counter(), tmp_path / "a.gif")
    with pytest.raises(SettingError, match="fps"):
        RecordGif(Counter(render_mode="rgb_array"), tmp_path / "a.gif", fps=0)
    with GifWriter(tmp_path / "a.gif", 30) as writer:
        with pytest.raises(EnvError, match="uint8"):
            writer.add(np.zeros((4, 4, 3)))
        writer.add(np.zeros((4, 4, 3), np.uint8))
        with pytest.raises(EnvError, match="one size"):
            writer.add(np.zeros((5, 4, 3), np.uint8))
