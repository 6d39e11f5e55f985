"""PPOLag's rate on a plain Python environment, as a share of the rate of that environment's own `step`.

python -m benchmarks.plain_speed
"""

import json
import time
from typing import Any

import lit_saferl
from benchmarks.outside.suite import TASKS
from benchmarks.training import train

# task: the settings that the defaults choose for the suite's budget, written out so that any commit can run them
CASES = {
    "Pendulum": {"num_envs": 16, "rollout": {"size": 2048}, "optimization": {"batch_size": 512}},
    "Taxi": {"num_envs": 32, "rollout": {"size": 4096}, "optimization": {"batch_size": 1024}},
}
STEPS, BARE_STEPS = 100_000, 20_000


def bare_seconds(env: Any) -> float:
    """For one step, with its share of the resets."""
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(BARE_STEPS)]
    start = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.perf_counter() - start) / BARE_STEPS


def main() -> None:
    for name, settings in CASES.items():
        task = TASKS[name]
        before = bare_seconds(task.env())
        algorithm = train(lit_saferl.PPOLag(task.env, cost_limit=task.limit, total_steps=STEPS, seed=0, **settings))
        bare, trained = (before + bare_seconds(task.env())) / 2, algorithm.seconds / algorithm.steps
        row = {"bare_us": 1e6 * bare, "training_us": 1e6 * trained, "share": bare / trained}
        print(json.dumps({"task": name, **{key: round(value, 2) for key, value in row.items()}}))


if __name__ == "__main__":
    main()
