"""Statistics of training episodes, from raw rewards and costs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torchmetrics
from torch import Tensor

from lit_saferl.config.risk import Risk
from lit_saferl.constraints.conversion import Conversion
from lit_saferl.constraints.scenarios import Measurement
from lit_saferl.constraints.target import FAR_BELOW, CostSignal, CostTarget
from lit_saferl.functional.advantages import episode_totals
from lit_saferl.functional.multipliers import MOST_ERROR
from lit_saferl.utils import distributed
from lit_saferl.utils.transfers import to_host

MOMENTS_RATE = 0.5
"""The share of the remembered standard deviation of cost that a whole window of new episodes replaces."""
FAR_BELOW_ERRORS = 3
"""A cost under a quarter of its target is far below it, if the recent episodes are below by so many standard errors."""
BONUS_FROM = 3
"""A terminal reward of so many times the usual step's size is a bonus or a penalty."""
MOST_FINISHED = 1000
"""Of a rollout's finished episodes, the newest so many reach the host, unless a measurement needs more."""


class Payments(NamedTuple):
    """When in an episode reward and cost have come so far."""

    late_reward: float = 0.0
    """The share of a reward, the greatest of several, that is paid on the last step of a full-length episode."""
    late_cost: float = 0.0
    survival: bool = False
    """Whether episodes can end early, with no bonus or penalty but the loss of a running reward."""
    terminal_bonus: bool = False
    """Whether episodes can end early with a bonus or a penalty."""


class Binding(NamedTuple):
    """In the scenarios where each limit binds, an episode costs `shift` + `gain` × the mean of all. (constraints,)."""

    shift: Tensor
    gain: Tensor
    std: Tensor


class RecentEpisodes(torchmetrics.Metric):
    """The mean of each column over the last `window` episodes."""

    full_state_update = False
    episodes: Tensor

    def __init__(self, columns: int, window: int) -> None:
        # Rows arrive already gathered, so every process holds the same window.
        super().__init__(sync_on_compute=False)
        self.window = window
        self.add_state("episodes", torch.zeros(0, columns, dtype=torch.float64), persistent=True)

    def update(self, episodes: Tensor) -> None:
        self.episodes = torch.cat([self.episodes, episodes])[-self.window :]

    def compute(self) -> Tensor:
        return self.episodes.mean(0)


class Episodes:
    """Follows episodes across rollouts. An episode's row is its returns, then its costs, then its length.

    `record` sums up a rollout on its device. `read` brings that summary to the host, where all statistics are kept.

    With `every_stage`, the estimate of cost reaches back over short rollouts until it has seen all of an episode, and
    at least `estimate_steps` raw steps. `with_scenario`, a row has its scenario's number before its length.
    """

    def __init__(
        self,
        num_rewards: int,
        num_costs: int,
        window: int,
        every_stage: bool = False,
        estimate_steps: int = 0,
        with_scenario: bool = False,
    ) -> None:
        self.every_stage, self.estimate_steps, self.with_scenario = every_stage, estimate_steps, with_scenario
        self.most_finished = max(MOST_FINISHED, 10 * window)
        self.returns = slice(0, num_rewards)
        self.costs = slice(num_rewards, num_rewards + num_costs)
        columns = num_rewards + num_costs + with_scenario + 1
        self.recent = RecentEpisodes(columns, window)
        self.newest = torch.zeros(columns, dtype=torch.float64)  # Sums over the last rollout's steps.
        self.total = torch.zeros(columns, dtype=torch.float64)  # Sums over all of training.
        self.history = torch.zeros(0, columns, dtype=torch.float64)  # The latest steps, summed over environments.
        self.longest = torch.zeros((), dtype=torch.float64)
        self.largest_cost = torch.zeros(num_costs, dtype=torch.float64)  # Of any one episode.
        self.least_cost = torch.full_like(self.largest_cost, math.inf)
        self.costliest = torch.zeros(num_costs, dtype=torch.float64)  # The highest cost of a mean step.
        self.paid = torch.zeros(3, columns, dtype=torch.float64)
        """Absolute values, summed over all steps, over full-length episodes' last steps, and over terminal steps."""
        self.cost_moments = torch.zeros(2, num_costs, dtype=torch.float64)  # Moving averages of mean and variance.
        self.finished = torch.zeros(0, columns, dtype=torch.float64)  # The episodes that ended in the last rollout.
        self.whole = torch.zeros(0, 0, dtype=torch.bool)  # (steps, envs): where they ended, in this process.
        self._summary: dict[str, Tensor] = {}
        self.restart(torch.zeros(0, dtype=torch.bool))
        self.judge_by(None)

    def judge_by(self, limits: Sequence[float] | None, risk: Risk | None = None) -> None:
        """Set `conversion` for these limits. From then on it follows the recent episodes."""
        self._limits, rows = (limits, risk), self.recent.episodes
        usual = (float(rows[:, -1].mean()), rows[:, self.costs].square().mean(0).sqrt()) if len(rows) else ()
        self.conversion = Conversion(limits, len(self.largest_cost), risk, *usual)

    def ordinary(self, rows: Tensor | None = None) -> Tensor:
        """The ordinary costs of these episodes or of the recent ones, (episodes, constraints)."""
        rows = self.recent.episodes if rows is None else rows
        return self.conversion.episodes(rows[:, self.costs], rows[:, -1])

    def highest_mean(self, values: Tensor, rows: Tensor) -> Tensor:
        """The mean of the `values` of these episodes, (episodes, columns). With scenarios, each has only a few, so it
        is the highest that any one's may be.
        """
        if not self.with_scenario:
            return values.mean(0)
        numbers = rows[:, -2].long()
        return Measurement.of(values, numbers, int(numbers.max()) + 1, None).upper_bound.amax(0)

    @property
    def worst_cost(self) -> Tensor:
        """The largest total of any episode or, under a floor, the least."""
        return torch.where(self.conversion.floors, self.least_cost, self.largest_cost)

    def restart(self, staggered: Tensor) -> None:
        """Drop the episodes in progress. The next ones of the `staggered` environments will not count."""
        self.carried = torch.zeros(len(staggered), len(self.total), dtype=torch.float64)
        self.staggered = staggered.cpu().clone()
        self.in_step = ~self.staggered.any()

    def forget(self) -> None:
        """Keep only the totals of training. The episodes so far say nothing of the policy to come."""
        blank = Episodes(
            self.returns.stop, len(self.largest_cost), self.recent.window, with_scenario=self.with_scenario
        )
        self.load_state_dict(blank.state_dict() | {"total": self.total, "newest": self.newest})

    def record(
        self,
        reward: Tensor,
        cost: Tensor,
        length: Tensor,
        ended: Tensor,
        terminated: Tensor | None = None,
        scenario: Tensor | None = None,
    ) -> Tensor:
        """Take in steps, all (steps, envs, ...). Returns the cost that each one's episode had before it."""
        device = torch.device("cpu") if reward.is_mps else reward.device  # MPS lacks float64.
        number = [] if scenario is None else [(scenario * ended)[..., None]]  # So it is the episode's total.
        values, ended = torch.cat([reward, cost, *number, length[..., None]], -1).to(device).double(), ended.to(device)
        totals, staggered = episode_totals(values, ended, self.carried.to(device)), self.staggered.to(device)
        self.whole = whole = ended & ~(staggered & (ended.cumsum(0) == 1))
        self.carried, self.staggered = totals[-1] * ~ended[-1, :, None], staggered & ~ended.any(0)
        largest = (totals * whole[..., None]).amax((0, 1))
        full = whole & (totals[..., -1] >= largest[-1].clamp(min=float(self.longest)))
        terminal = torch.zeros_like(ended) if terminated is None else terminated.to(device) & ~full
        kinds = torch.stack([torch.ones_like(full), full, terminal]).flatten(1)
        # The number of finished episodes varies, and a fixed number of rows is sent. The last are those episodes'.
        counts, room = whole.flatten().cumsum(0), min(whole.numel(), self.most_finished)
        newest = torch.searchsorted(counts, counts[-1] + torch.arange(1 - room, 1, device=device))
        self._summary = {
            "finished": totals.flatten(0, 1).index_select(0, newest),
            "count": counts[-1],
            "largest": largest,
            "sums": torch.cat([values.sum(1), kinds.double() @ values.abs().flatten(0, 1)]),
        }
        return (totals - values)[..., self.costs].to(cost.dtype).to(cost.device)

    def read(self, others: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Take in the last `record`, with one wait for its device. The `others` come to the host with it."""
        read = to_host({**self._summary, **others})
        own = read["finished"][max(len(read["finished"]) - int(read["count"]), 0) :].clone()
        rows, largests = zip(*distributed.gather((own, read["largest"])), strict=True)
        self.finished, largest = torch.cat(rows), torch.stack(largests).amax(0)
        self.longest = torch.maximum(self.longest, largest[-1])
        self.largest_cost = torch.maximum(self.largest_cost, largest[self.costs])
        if len(self.finished):
            self.recent.update(self.finished)
            self.least_cost = torch.minimum(self.least_cost, self.finished[:, self.costs].amin(0))
            if not self.conversion.plain:
                self.judge_by(*self._limits)
            variance, mean = torch.var_mean(self.ordinary(), 0, correction=0)
            renewed = min(len(self.finished) / self.recent.window, 1) * MOMENTS_RATE
            self.cost_moments = self.cost_moments.lerp(torch.stack([mean, variance]), renewed)
        sums = distributed.total(read["sums"])
        by_step, self.paid = sums[:-3], self.paid + sums[-3:]
        self.newest = by_step.sum(0)
        self.history = torch.cat([self.history, by_step])[-self._span(by_step, len(self.carried)) :]
        self.total = self.total + self.newest
        self.costliest = torch.maximum(self.costliest, self.newest[self.costs] / self.newest[-1])
        return {name: read[name] for name in others}

    def _span(self, by_step: Tensor, envs: int) -> int:
        """How many of the latest decisions describe the present policy's cost.

        The rollout does, unless the environments run in step with each other: it then shows only some stages
        of an episode, so a whole number of episodes is taken instead.
        """
        if not (self.in_step or self.every_stage):
            return len(by_step)
        if not self.any_ended:
            return len(self.history) + len(by_step)
        repeat = by_step[:, -1].mean() / (envs * distributed.count())
        episode = max(round(float(self.recent.compute()[-1] / repeat)), 1)
        fewest = max(len(by_step), round(self.estimate_steps / float(by_step[:, -1].mean())))
        if not self.in_step:
            return max(fewest, math.ceil(episode / envs))
        return max(fewest // episode, 1) * episode

    @property
    def any_ended(self) -> bool:
        return bool(self.longest > 0)

    def signal(
        self,
        limit: Tensor,
        target: CostTarget,
        total_steps: int = 1,
        progress: float = 0.0,
        binding: Binding | None = None,
    ) -> CostSignal | None:
        """Where the policy of a run of `total_steps` stands against an ordinary `limit`, if an episode has ended."""
        if not self.any_ended:
            return None
        mean, costs, conversion = self.recent.compute(), self.ordinary(), self.conversion
        # With many environments, finished episodes describe a policy that is many updates old.
        newest = self.history[:, self.costs].sum(0) / self.history[:, -1].sum() * mean[-1]
        std = costs.std(0, correction=0)
        if target.remember_spread:
            std = std.maximum(self._std_at(limit) * ((mean[self.costs] < limit) & ~conversion.floors))
        shift, gain, std = binding or (0.0, 1.0, std)
        aim = target.below(limit, std, total_steps / float(mean[-1]), len(limit))
        # The unit may grow to twice the estimate's standard error, so that noise is no large error.
        noise = std * (gain * mean[-1] / self.history[:, -1].sum()).sqrt()
        if self.every_stage and not self.estimate_steps:
            noise = torch.zeros_like(noise)
        unit = std.clamp(0.1 * aim, aim.maximum(2 * noise))
        unit = torch.where(aim > 0, unit, 0.1 * gain * self.costliest * mean[-1])
        estimate = shift + gain * conversion.usual(newest if target.estimate == "rollout" else mean[self.costs])
        if not self.every_stage:
            # A cost can be far more above its target than below, so a multiplier would fall more slowly than it rose.
            highest = estimate.maximum(shift + gain * costs.mean(0) + FAR_BELOW_ERRORS * std / math.sqrt(len(costs)))
            unit = torch.where((highest < aim) & (estimate < FAR_BELOW * aim), unit.minimum(aim / MOST_ERROR), unit)
        return CostSignal(estimate, aim, limit, unit, costs, progress)

    @property
    def usual_length(self) -> float:
        """The recent episodes' mean length in raw steps; 0 until one has ended."""
        return float(self.recent.compute()[-1]) if self.any_ended else 0.0

    @property
    def erratic_cost(self) -> bool:
        """Whether each cost's standard deviation over episodes is at least half its mean."""
        mean, variance = self.cost_moments
        return bool((4 * variance >= mean.square()).all())

    def returned(self, reward_weights: Sequence[float]) -> Tensor:
        """The recent episodes' returns, (episodes,)."""
        return self.recent.episodes[:, self.returns] @ self.total.new_tensor(reward_weights)

    def payments(self, reward_weights: Sequence[float]) -> Payments:
        every, last, terminal = self.paid
        late = (last / every).nan_to_num()
        usual, on_ending = (each[self.returns].sum() / each[-1] for each in (every, terminal))
        earns = self.total[self.returns] @ self.total.new_tensor(reward_weights) > 0
        survival = bool(earns and on_ending < BONUS_FROM * usual)
        bonus = bool(on_ending >= BONUS_FROM * usual)
        return Payments(float(late[self.returns].max()), float(late[self.costs].max()), survival, bonus)

    def _std_at(self, cost: Tensor) -> Tensor:
        """The standard deviation to expect at a mean of `cost`. For rare events, variance follows the mean."""
        mean, variance = self.cost_moments
        return torch.where(mean > 0, variance / mean * cost, 0.0).sqrt()

    def metrics(self, row: Tensor, reward_weights: Sequence[float]) -> dict[str, Tensor]:
        """An episode's `row` by metric name. A vector reward shows its components, and their weighted sum."""
        returns = row[self.returns]
        components = {f"Metrics/EpRet/{i}": each for i, each in enumerate(returns)} if len(returns) > 1 else {}
        total = returns @ returns.new_tensor(reward_weights)
        return {
            "Metrics/EpRet": total,
            **components,
            "Metrics/EpCost": row[self.costs] / torch.where(self.conversion.per_step, row[-1], 1),
            "Metrics/EpLen": row[-1],
        }

    def state_dict(self) -> dict[str, Any]:
        tensors = {name: value.cpu() for name, value in vars(self).items() if isinstance(value, Tensor)}
        del tensors["finished"], tensors["whole"]
        return {**tensors, "recent": self.recent.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "recent"})
        self.recent.reset()
        self.recent.update(state["recent"])
        self.judge_by(*self._limits)
