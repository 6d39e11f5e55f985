"""The library on the drones, with no setting but the limit and the steps."""

from typing import Any

import lit_saferl
from benchmarks.gpu_check.drones import EPISODE_STEPS, Drones
from benchmarks.gpu_check.sizes import Sizes
from benchmarks.gpu_check.targets import DRONE_LIMIT
from benchmarks.gpu_check.timing import whole_run

MOST_SECONDS = 120
"""A slower run is stopped, so that it still gives its rate."""


def drone_arguments(sizes: Sizes) -> dict[str, Any]:
    return {"num_envs": sizes.envs, "device": sizes.device, "episode_steps": round(sizes.episode_share * EPISODE_STEPS)}


def on_drones(kind: type, sizes: Sizes, capturable: bool = False, **settings: Any) -> Any:
    arguments = drone_arguments(sizes) | {"capturable": capturable}
    return kind(Drones, env_kwargs=arguments, cost_limit=DRONE_LIMIT, total_steps=sizes.drone_steps, seed=0, **settings)


def _run(kind: type, sizes: Sizes, capturable: bool) -> dict[str, Any]:
    return whole_run(on_drones(kind, sizes, capturable), sizes, MOST_SECONDS)


def ppo_lag(sizes: Sizes) -> dict[str, Any]:
    return _run(lit_saferl.PPOLag, sizes, capturable=False)


def ppo_lag_capturable(sizes: Sizes) -> dict[str, Any]:
    return _run(lit_saferl.PPOLag, sizes, capturable=True)


def sac_lag(sizes: Sizes) -> dict[str, Any]:
    return _run(lit_saferl.SACLag, sizes, capturable=False)
