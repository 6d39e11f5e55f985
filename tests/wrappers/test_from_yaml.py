import pytest
import torch
import yaml
from PIL import Image

from lit_saferl.envs.source import EnvSource
from tests.wrappers.counter import Counter

WRAPPERS = """
- class_path: lit_saferl.wrappers.StepAPI
  init_args: {values: 6}
- class_path: lit_saferl.wrappers.RecordGif
  init_args: {path: pictures/run.gif, fps: 10}
- class_path: lit_saferl.wrappers.FrameSkip
  init_args: {skip: 3}
- class_path: lit_saferl.wrappers.ScalarToVector
- class_path: lit_saferl.wrappers.AppendStepCount
- class_path: lit_saferl.wrappers.FlattenObservation
- lit_saferl.wrappers.DuplicateObservation
"""


@pytest.mark.parametrize("values", [4, 5, 6])
def test_a_stack_of_wrappers_reaches_training(values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"values": values, "unit": [0.5, 2], "render_mode": "rgb_array"}
    with EnvSource(Counter, settings, yaml.safe_load(WRAPPERS)).open(2) as adapter:
        adapter.reset(0)
        first, last = (adapter.step(torch.zeros(2, dtype=torch.int64)) for _ in range(2))
    assert first.cost.tolist() == [[3, 12]] * 2
    assert last.cost.tolist() == [[4.5, 18]] * 2
    assert last.final_observation.tolist() == [[5, 2, 5, 2]] * 2
    assert last.terminated.all()
    lengths = []
    for path in tmp_path.glob("pictures/*.gif"):
        with Image.open(path) as gif:
            lengths.append(gif.n_frames)
    assert lengths.count(6) == 2
