"""Replay as a dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from lit_saferl.constraints.risk import TailRisk, ending_at_the_time_limit
from lit_saferl.errors import SettingError
from lit_saferl.experience.replay import ReplayBuffer, Sampling
from lit_saferl.experience.rollouts import RolloutDataset
from lit_saferl.functional.batches import Block
from lit_saferl.utils import distributed
from lit_saferl.utils.seeding import derive_seed
from lit_saferl.utils.transfers import generator_on


@dataclass
class Schedule:
    """When learning begins, in raw steps of the run, and how many updates it has had. It is saved with the run."""

    warmup: int
    uniform_until: int
    learn_from: int
    actor_from: int
    updates: int = 0
    owed: float = 0.0

    @classmethod
    def starting(cls, warmup: int, total_steps: int, warm: bool) -> Self:
        """A `warm` policy acts from the start, and is left alone until the critics have had time to learn."""
        if (2 * warmup if warm else warmup) >= total_steps:
            twice = ", twice over after a warm start" if warm else ""
            raise SettingError(
                f"replay.warmup_steps ({warmup:,}{twice}) leaves none of total_steps ({total_steps:,}) to learn in. "
                "Lower the first or raise the second."
            )
        return cls(warmup, 0, warmup, 2 * warmup) if warm else cls(warmup, warmup, warmup, warmup)

    def refill(self, steps: int) -> None:
        """The replay is empty again, at `steps`."""
        self.learn_from = steps + self.warmup

    def earn(self, steps: int, updates: float) -> int:
        """The whole updates due after a rollout that began at `steps` and is worth so many."""
        if steps < self.learn_from:
            return 0
        whole, self.owed = divmod(self.owed + updates, 1)
        self.updates += int(whole)
        return int(whole)


class BlockDataset(IterableDataset[Block]):
    """One block an epoch: a short rollout goes into the buffer, and the samples of all its updates come out.

    `sampling` and `gamma` are asked after each rollout. The second gives (rewards + costs,), or None for no updates.
    """

    def __init__(
        self,
        rollouts: RolloutDataset,
        buffer: ReplayBuffer,
        sampling: Callable[[], Sampling],
        gamma: Callable[[], Tensor | None],
        schedule: Schedule,
        risk: TailRisk | None = None,
    ) -> None:
        self.rollouts, self.buffer, self.sampling, self.gamma = rollouts, buffer, sampling, gamma
        self.schedule, self.risk = schedule, risk

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Block]:
        rollouts, buffer = self.rollouts, self.buffer
        continues, steps = rollouts.running, int(rollouts.episodes.total[-1])
        [rollout] = rollouts
        settings, discounts = self.sampling(), self.gamma()
        buffer.add(ending_at_the_time_limit(rollout) if self.risk else rollout, continues)
        generator = generator_on(buffer.device, derive_seed(rollouts.seed, "replay", distributed.rank(), steps))
        gamma, ratio = (torch.ones(1), 0.0) if discounts is None else (discounts, settings.update_ratio)
        updates = self.schedule.earn(steps, rollout.length.numel() * ratio)
        costs = rollouts.episodes.conversion, self.risk
        samples = buffer.sample(updates, settings, gamma, generator, *costs)
        yield Block(rollout, samples, torch.randn(2, *samples.action.shape, generator=generator, device=buffer.device))
