"""An epoch on a tensor simulator: its waits for the device, its CUDA graphs, and its trace."""

import lightning
import pytest
import torch

import lit_saferl
from lit_saferl.nets.mlp import Network
from lit_saferl.parts import PPOUpdate
from lit_saferl.updates.optimizer import FlatAdam
from lit_saferl.utils.capture import Captured
from tests.algorithms.runs import fit, make, weights
from tests.devices.pretend import pretending
from tests.devices.simulators import Sliders

EPOCHS, GPU = 9, {"accelerator": "cuda", "devices": 1}
PASSES = {"optimization": {"passes": 2, "batch_size": 32, "target_kl": 0.002}}
REPLAY = {"replay": {"update_ratio": 1 / 32, "n_step": 2}}
CASES = {
    "PPOLag": ("PPOLag", {}, PASSES),
    "PPOLag masked, with risk": ("PPOLag", {"masked": True}, {"risk": {"cvar": 0.2}, **PASSES}),
    "CPPOPID with two limits": ("CPPOPID", {"costs": 2, "capturable": False}, {"cost_limit": [1, 1]}),
    "PPOLag with two of three named costs": (
        "PPOLag",
        {"costs": 3, "names": ["push", "heat", "work"]},
        {"cost_limit": {"work": {"at_least": 1}, "push": {"per_step": 0.3}}},
    ),
    "P3O": ("P3O", {}, {"exploration": {"noise_repeat": 2}}),
    "PPOLag searching": ("PPOLag", {"flat": True}, {"total_steps": 64 * 40}),
    "PPOLag with scenarios": ("PPOLag", {}, {"scenarios": 2}),
    "SACLag with scenarios": ("SACLag", {}, {"scenarios": 2, **REPLAY}),
    "CUP": ("CUP", {}, {}),
    "PPOSaute": ("PPOSaute", {}, {}),
    "SACLag": ("SACLag", {}, REPLAY),
    "SACLag masked": ("SACLag", {"masked": True, "capturable": False}, REPLAY),
    "TD3PID with two limits and risk": (
        "TD3PID",
        {"costs": 2},
        {"cost_limit": [1, 1], "risk": {"chance": [0.2, None]}, **REPLAY},
    ),
}


def made(case, device="cuda", epochs=EPOCHS):
    name, env, settings = CASES[case]
    sizes = {"num_envs": 16, "rollout": {"size": 64}, "total_steps": 64 * epochs}
    kept = {} if name in ("SACLag", "TD3PID") else {"exploration": {"noise_repeat": 1}}
    return make(name, Sliders, env_kwargs={"device": device, **env}, **sizes | kept | settings)


def updates_of(algorithm):
    return algorithm.learn if isinstance(algorithm, lit_saferl.OnPolicy) else algorithm.learner.updates


class Watch(lightning.Callback):
    """The waits from the start of each epoch to that of the next."""

    def __init__(self, device):
        self.device, self.marks = device, []

    def on_train_epoch_start(self, trainer, algorithm):
        self.marks.append(self.device.waits.copy())
        self.replays = updates_of(algorithm).replays

    def waits(self, epoch):
        return self.marks[epoch + 1] - self.marks[epoch]


@pytest.mark.filterwarnings("error:.*CUDA graph")
@pytest.mark.parametrize("case", CASES)
def test_replayed_epochs_wait_twice_and_learn_what_uncaptured_ones_do(case):
    """A graph that repeated its noise, or missed a new learning rate or multiplier, would end on other weights."""
    found = []
    for graphs in True, False:
        with pretending("cuda", graphs) as device:
            rows = fit(algorithm := made(case), watch := Watch(device), **GPU, max_epochs=EPOCHS).rows
        assert (list(device.faults), device.waits_in_graphs) == ([], {})
        assert watch.waits(EPOCHS - 2).total() == 2, watch.waits(EPOCHS - 2)
        assert (watch.replays > 0) == graphs
        found.append((weights(algorithm), [{k: v for k, v in row.items() if "Time/" not in k} for row in rows]))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("case", ["PPOLag", "SACLag"])
def test_the_callbacks_of_fit_add_no_wait_to_an_ordinary_epoch(case, tmp_path):
    with pretending("cuda", graphs=True) as device:
        watch, options = Watch(device), {"report": {"episodes": 2}, "accelerator": "cuda"}
        lit_saferl.fit(made(case, epochs=400), tmp_path, callbacks=[watch], max_epochs=EPOCHS, **options)
    # One of them may also save a checkpoint.
    assert min(watch.waits(epoch).total() for epoch in (EPOCHS - 3, EPOCHS - 2)) == 2, watch.waits(EPOCHS - 2)


def test_a_captured_simulator_follows_what_a_callback_sets():
    class Flatten(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            if trainer.current_epoch == 5:
                assert algorithm._rollouts.collector.whole.replays == 1
                algorithm.environments.set_attr("flat", True)

    with pretending("cuda", graphs=True):
        fit(algorithm := made("PPOLag", epochs=7), Flatten(), **GPU)
    assert algorithm.episodes.newest[0] == 0


@pytest.mark.parametrize("case", ["PPOLag", "SACLag"])
def test_a_gradient_hook_runs_although_the_update_was_captured(case):
    class Hook(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            if trainer.current_epoch == 6:
                assert updates_of(algorithm).replays
                next(algorithm.actor.parameters()).register_hook(gradients.append)

    gradients = []
    with pretending("cuda", graphs=True):
        fit(made(case, epochs=7), Hook(), **GPU)
    assert gradients


def test_a_replayed_step_follows_the_learning_rate():
    with pretending("cuda", graphs=True):
        layer = torch.nn.Linear(1, 1, bias=False).to("cuda")
        optimizer, moves = FlatAdam({"layer": (layer, Network(lr=1))}, None), []
        step = Captured(lambda rows: optimizer.step(layer(rows).sum(), ["layer"]))
        for rate in (rates := [0.1, 0.1, 0.1, 0.5, 0.02]):
            optimizer.scale_rates(rate)
            before = layer.weight.item()
            step(torch.ones(1, 1, device="cuda"))
            moves.append(before - layer.weight.item())
    # Under a constant gradient, each of Adam's steps is its rate.
    assert (moves, step.replays) == (pytest.approx(rates, rel=1e-4), 2)


def test_a_users_own_rule_is_not_captured():
    class Annealed(PPOUpdate):
        def loss(self, policy, ratio, batch, offer):
            self.clip *= 0.99
            return super().loss(policy, ratio, batch, offer)

    algorithm = made("PPOLag", epochs=6)
    algorithm.update = Annealed(lit_saferl.Clipping())
    with pretending("cuda", graphs=True) as device:
        fit(algorithm, watch := Watch(device), accelerator="cuda", devices=1)
    assert (watch.replays, algorithm.update.clip) == (0, pytest.approx(0.2 * 0.99 ** (6 * 4)))


@pytest.mark.parametrize("case", ["PPOLag masked, with risk", "SACLag"])
def test_an_update_traces_whole(case):
    class Trace(lightning.Callback):
        def on_train_epoch_start(self, trainer, algorithm):
            if trainer.current_epoch == 2:
                updates = updates_of(algorithm)
                updates.function = torch.compile(updates.function, fullgraph=True, backend="eager")

    with torch._dynamo.config.patch(trace_autograd_ops=True):
        fit(traced := made(case, "cpu", epochs=3), Trace())
    fit(plain := made(case, "cpu", epochs=3))
    torch.testing.assert_close(weights(traced), weights(plain))
