"""What an evaluation found."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_saferl.evaluation import wording
from lit_saferl.evaluation.bounds import CONFIDENCE, Estimate, Verdict, estimate_cost, estimate_mean, exceeds, judge


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Raw, undiscounted totals for each episode, and what follows from them. Print it for a summary."""

    rewards: np.ndarray
    """(episodes, rewards): the return of each component of the reward."""
    costs: np.ndarray
    """(episodes, constraints)."""
    lengths: np.ndarray
    """(episodes,), in raw steps."""
    cost_limit: tuple[float, ...] | None = None
    reward_weights: tuple[float, ...] = (1.0,)
    deterministic: bool = True
    seed: int = 0
    infos: dict[str, np.ndarray] = field(default_factory=dict)
    """For each chosen key of `info`, (episodes,): its last value, or NaN where an episode never gave it."""
    info_sums: dict[str, np.ndarray] = field(default_factory=dict)
    """For each chosen key of `info`, (episodes,): its sum over the policy's decisions."""
    notes: tuple[str, ...] = ()

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def returns(self) -> np.ndarray:
        """(episodes,): the components' weighted sum."""
        return self.rewards @ np.array(self.reward_weights)

    @property
    def return_estimate(self) -> Estimate:
        return estimate_mean(self.returns)

    @property
    def cost_estimates(self) -> tuple[Estimate, ...]:
        return tuple(estimate_cost(costs, limit) for costs, limit in self._constraints())

    @property
    def verdicts(self) -> tuple[Verdict | None, ...]:
        """One for each constraint; None with no limit."""
        return tuple(None if limit is None else judge(costs, limit) for costs, limit in self._constraints())

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the constraints' verdicts."""
        verdicts = self.verdicts
        return "over" if "over" in verdicts else "undecided" if "undecided" in verdicts else verdicts[0]

    @property
    def shares_over_limit(self) -> tuple[float | None, ...]:
        """For each constraint, the share of single episodes that cost more than its limit."""
        return tuple(None if limit is None else float(exceeds(c, limit).mean()) for c, limit in self._constraints())

    def metrics(self) -> dict[str, float]:
        """Means under the names `Metrics/TestEp*`. Several costs or rewards get a column each."""
        row = {"Metrics/TestEpRet": self.returns.mean()}
        if self.rewards.shape[1] > 1:
            row |= {f"Metrics/TestEpRet/{index}": mean for index, mean in enumerate(self.rewards.mean(0))}
        for index, mean in enumerate(self.costs.mean(0)):
            row["Metrics/TestEpCost" + (f"/{index}" if self.costs.shape[1] > 1 else "")] = mean
        row |= {"Metrics/TestEpLen": self.lengths.mean(), "Metrics/TestEpisodes": self.episodes}
        return {name: float(value) for name, value in row.items()}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as strict JSON holds it: an unbounded or missing number is None."""
        limits = self.cost_limit or (None,) * self.costs.shape[1]
        constraints = zip(self.cost_estimates, limits, self.shares_over_limit, self.verdicts, strict=True)
        return {
            "verdict": self.verdict,
            "confidence": CONFIDENCE,
            "episodes": self.episodes,
            "deterministic": self.deterministic,
            "seed": self.seed,
            "return": _plain(self.return_estimate),
            "rewards": [
                {**_plain(estimate_mean(returns)), "weight": weight}
                for returns, weight in zip(self.rewards.T, self.reward_weights, strict=True)
            ],
            "costs": [
                {**_plain(estimate), "limit": limit, "share_over_limit": share, "verdict": verdict}
                for estimate, limit, share, verdict in constraints
            ],
            "length": _plain(estimate_mean(self.lengths)),
            "notes": list(self.notes),
            "per_episode": {
                "returns": self.returns.tolist(),
                "rewards": self.rewards.tolist(),
                "costs": self.costs.tolist(),
                "lengths": self.lengths.tolist(),
                "infos": {key: list(map(_finite, values)) for key, values in self.infos.items()},
                "info_sums": {key: list(map(_finite, values)) for key, values in self.info_sums.items()},
            },
        }

    def __str__(self) -> str:
        return wording.describe(self)

    def __repr__(self) -> str:
        costs = ", ".join(map(wording.number, self.costs.mean(0)))
        mean = wording.number(self.returns.mean())
        return f"<Report of {self.episodes} episodes: return {mean}, cost {costs}, verdict {self.verdict}>"

    def _constraints(self) -> list[tuple[np.ndarray, float | None]]:
        return [(costs, self.cost_limit[i] if self.cost_limit else None) for i, costs in enumerate(self.costs.T)]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _plain(estimate: Estimate) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in estimate._asdict().items()}
