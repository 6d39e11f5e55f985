"""Running evaluation episodes."""

from collections.abc import Sequence

import numpy as np
import torch

from lit_saferl.envs.adapter import Adapter
from lit_saferl.errors import SettingError
from lit_saferl.evaluation.fit import check_fit
from lit_saferl.evaluation.infos import InfoRecord
from lit_saferl.evaluation.isolation import frozen, own_random_streams
from lit_saferl.evaluation.report import Report
from lit_saferl.policy import Controller, Policy
from lit_saferl.seeding import derive_seed
from lit_saferl.settings import checked_number, checked_numbers

MAX_EPISODES = 1_000_000


def checked_episodes(episodes: float, name: str = "episodes") -> int:
    return checked_number(name, episodes, whole=True, least=1, most=MAX_EPISODES)


def episode_seed(seed: int, episode: int) -> int:
    """What the environment is reset with. It does not depend on how the episodes are batched."""
    return derive_seed(seed, "episode", episode) % 2**32


def run_episodes(
    policy: Policy,
    adapter: Adapter,
    episodes: int,
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    cost_limit: float | Sequence[float] | None = None,
    info_keys: Sequence[str] = (),
    first_episode: int = 0,
) -> Report:
    """Run the episodes in waves of one for each copy.

    A wave waits for its longest episode. Counting whichever episodes end first would favour short ones.
    """
    episodes, seed = checked_episodes(episodes), checked_number("seed", seed, whole=True, least=0)
    if deterministic not in (None, True, False):
        raise SettingError(f"deterministic must be True, False or None, not {deterministic!r}.")
    deterministic = policy.deterministic_by_default if deterministic is None else bool(deterministic)
    limits = policy.cost_limit if cost_limit is None else checked_numbers("cost_limit", cost_limit, least=0)
    check_fit(policy, adapter, limits)
    numbers = range(first_episode, first_episode + episodes)
    infos = InfoRecord(info_keys, numbers)
    with own_random_streams(derive_seed(seed, first_episode) if first_episode else seed), frozen(policy):
        waves = [
            _run_wave(policy, adapter, numbers[start : start + adapter.num_envs], seed, deterministic, infos)
            for start in range(0, episodes, adapter.num_envs)
        ]
    rewards, costs, lengths = np.split(np.concatenate(waves), [adapter.num_rewards, -1], axis=1)
    lengths = lengths[:, 0].astype(np.int64)
    weights = tuple(policy.reward_weights)
    notes = (*_length_notes(policy, adapter), *infos.notes())
    return Report(rewards, costs, lengths, limits, weights, deterministic, seed, infos.last, infos.sums, notes)


def _length_notes(policy: Policy, adapter: Adapter) -> list[str]:
    trained, here = policy.max_episode_steps, adapter.max_episode_steps
    if trained is None or here is None or trained == here:
        return []
    return [
        f"The policy was trained on episodes of up to {trained:,} steps, and these run up to {here:,}. "
        "The limit is for a whole episode, so set max_episode_steps to compare like with like."
    ]


def _run_wave(
    policy: Policy, adapter: Adapter, episodes: range, seed: int, deterministic: bool, infos: InfoRecord
) -> np.ndarray:
    """(episodes, rewards + constraints + 1): each episode's returns, costs and length."""
    copies = adapter.num_envs
    adapter.reset([episode_seed(seed, episodes.start + copy) for copy in range(copies)])
    controller = Controller(policy, copies, derive_seed(seed, "actions", episodes.start))
    totals = np.zeros((copies, adapter.num_rewards + adapter.num_costs + 1))
    live = np.arange(copies) < len(episodes)
    while True:
        step = adapter.step(controller.act(adapter.observation, adapter.mask, deterministic))
        controller.spend(step.cost, step.length)
        totals += torch.cat([step.reward, step.cost, step.length[:, None]], 1).numpy(force=True) * live[:, None]
        if infos.last and (step_infos := adapter.infos) is not None:
            for copy in np.flatnonzero(live).tolist():
                infos.add(episodes[copy], step_infos[copy])
        if adapter.ended:
            ended = step.terminated | step.truncated
            live &= ~ended.numpy(force=True)
            if not live.any():
                return totals[: len(episodes)]
            controller.reset(ended)
