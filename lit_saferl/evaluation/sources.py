"""Evaluating a policy on whatever the user has as an environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lit_saferl.envs.source import EnvSource
from lit_saferl.errors import SettingError
from lit_saferl.evaluation.episodes import checked_episodes, run_episodes
from lit_saferl.evaluation.isolation import own_random_streams
from lit_saferl.evaluation.report import Report
from lit_saferl.policy import Policy
from lit_saferl.settings import checked_number

MAX_COPIES = 50


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 100,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    cost_limit: float | Sequence[float] | None = None,
    info_keys: Sequence[str] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    cost_fn: str | Callable[..., Any] | None = None,
    max_episode_steps: int | None = None,
    num_envs: int | None = None,
    workers: int = 0,
) -> Report:
    """Run `episodes` of `policy` and judge their cost. Neither the policy nor any global generator changes.

    Args:
        env: In any form that an algorithm takes, as are `env_kwargs`, `wrappers`, `cost_fn`,
            `max_episode_steps` and `workers`.
        seed: With its index, this fixes the seed of each episode.
        deterministic: Take the most likely action, or sample. By default, as `Policy.predict` does.
        cost_limit: By default the policy's own.
        info_keys: Numbers in `info` to keep for each episode.
        num_envs: The most copies to step together, where the environment can be copied; by default 50.
    """
    if not isinstance(policy, Policy):
        raise SettingError(
            f"evaluate takes a policy, not a {type(policy).__name__}. Pass lit_saferl.load(path) or algorithm.policy."
        )
    source = EnvSource(env, env_kwargs, wrappers, cost_fn, max_episode_steps, policy.action_repeat)
    return run_on_source(
        policy,
        source,
        episodes,
        num_envs=num_envs,
        workers=workers,
        seed=seed,
        deterministic=deterministic,
        cost_limit=cost_limit,
        info_keys=info_keys,
    )


def run_on_source(
    policy: Policy,
    source: EnvSource,
    episodes: int,
    *,
    num_envs: int | None = None,
    workers: int = 0,
    threads: int = 1,
    **options: Any,
) -> Report:
    """Open as few copies as give the fewest waves, and call `run_episodes` with the `options`."""
    episodes = checked_episodes(episodes)
    most = MAX_COPIES if num_envs is None else checked_number("num_envs", num_envs, whole=True, least=1)
    copies = math.ceil(episodes / math.ceil(episodes / most))
    # Making and probing an environment may draw random numbers too.
    with own_random_streams(0), source.open(default_envs=copies, workers=workers) as adapter:
        adapter.threads = threads
        return run_episodes(policy, adapter, episodes, **options)
