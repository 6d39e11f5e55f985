"""PPOLag's rate on a plain Python environment, as a share of the rate of that environment's own `step`.

    python -m benchmarks.plain_speed

It times the collecting and the updates in the first tenth of a run with every default, on one thread.
"""

import time
from typing import Any

import lightning

import lit_saferl
from benchmarks.outside.suite import TASKS
from benchmarks.records import RESULTS, append, compared_rates
from benchmarks.training import train

TARGETS = {"Pendulum": 0.5, "Taxi": 0.35}
"""The least share of the bare rate."""
BARE_STEPS = 1000


class BareSteps(lightning.Callback):
    """Times random actions in `env` after each epoch, so that both sides see the same machine."""

    def __init__(self, env: Any) -> None:
        self.env, self.steps, self.seconds = env, 0, 0.0
        env.reset(seed=0)

    def on_train_epoch_end(self, trainer: lightning.Trainer, algorithm: Any) -> None:
        env = self.env
        actions = [env.action_space.sample() for _ in range(BARE_STEPS)]
        start = time.perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        self.steps, self.seconds = self.steps + BARE_STEPS, self.seconds + time.perf_counter() - start
        trainer.should_stop = algorithm.progress >= 0.1


def main() -> None:
    for name, target in TARGETS.items():
        task = TASKS[name]
        bare = BareSteps(task.env())
        algorithm = train(lit_saferl.PPOLag(task.env, cost_limit=task.limit, seed=0), [bare])
        figures = compared_rates([(algorithm.steps / algorithm.seconds, bare.steps / bare.seconds)], target)
        append(RESULTS / "speed.jsonl", {"case": f"PPOLag, {name}", "against": "bare `step`", **figures})


if __name__ == "__main__":
    main()
