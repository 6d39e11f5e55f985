import math

import lightning
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import lit_saferl
from lit_saferl.config.catalog import ALGORITHMS
from tests.algorithms.envs import Noise
from tests.algorithms.runs import fit, log_randomly, make_any, play, weights

# What a layer and its gradient are made of. A log-probability, KL or advantage would add others, such as exp or mean.
WITHIN_A_LAYER = {
    *("mm", "addmm", "bmm", "baddbmm", "sum"),
    *("tanh", "tanh_backward", "silu", "silu_backward", "relu_", "threshold_backward"),
    *("_to_copy", "clone", "detach", "t", "transpose", "view", "_unsafe_view", "expand", "slice", "select"),
    *("unsqueeze", "squeeze", "permute"),
}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    return log_randomly(Noise, tmp_path_factory.mktemp("data") / "noise.npz")


class HalfPrecision(lightning.Callback):
    """Names the operations of the last epoch that gave bfloat16."""

    def __init__(self):
        self.names = names = set()

        class Watch(TorchDispatchMode):
            def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
                result = operation(*args, **(kwargs or {}))
                if getattr(result, "dtype", None) == torch.bfloat16:
                    names.add(operation.overloadpacket.__name__)
                return result

        self.watch = Watch()

    def on_train_epoch_start(self, trainer, algorithm):
        if trainer.current_epoch == 2:
            self.watch.__enter__()

    def on_train_epoch_end(self, trainer, algorithm):
        if trainer.current_epoch == 2:
            self.watch.__exit__(None, None, None)


@pytest.mark.parametrize("precision", ["64-true", "bf16-mixed"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_and_reloads_with_only_its_layers_in_half_precision(name, precision, logged, tmp_path):
    steps = 192 if ALGORITHMS[name].family == "offline" else 96
    algorithm, half = make_any(name, Noise, logged, total_steps=steps), HalfPrecision()
    before = weights(algorithm.policy)
    rows = fit(algorithm, *[half] * (precision == "bf16-mixed"), precision=precision, save=tmp_path / "run.ckpt").rows
    assert all(math.isfinite(value) for row in rows for value in row.values())
    assert not torch.equal(weights(algorithm.policy).float(), before)
    assert weights(algorithm).dtype == (torch.float64 if precision == "64-true" else torch.float32)
    assert all(
        each.element_size() >= 4
        for each in algorithm.state_dict().values()
        if torch.is_tensor(each) and each.is_floating_point()
    )
    assert play(lit_saferl.load(tmp_path / "run.ckpt"), Noise(), 3) == play(algorithm.policy, Noise(), 3)
    assert bool(half.names) == (precision == "bf16-mixed")
    assert half.names <= WITHIN_A_LAYER
