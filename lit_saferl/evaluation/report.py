"""What an evaluation found."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lit_saferl.config.risk import Risk, Tail
from lit_saferl.evaluation import repeats, wording
from lit_saferl.evaluation.bounds import Verdict, episodes_to_decide, estimate_cost, judge
from lit_saferl.evaluation.caveats import assumption, caveats
from lit_saferl.evaluation.ceiling import Known, exceeds, find_ceiling
from lit_saferl.evaluation.intervals import CONFIDENCE, Estimate, estimate_mean
from lit_saferl.evaluation.repeats import Origin
from lit_saferl.evaluation.tails import as_cost, as_mean


class Quantiles(NamedTuple):
    median: float
    percentile_95: float
    worst: float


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
    max_cost: tuple[float | None, ...] | None = None
    """For each constraint, the most that an episode can cost, where the user states it."""
    largest_training_cost: tuple[float, ...] | None = None
    looks: int = 1
    """How many times the evaluation could have stopped; 1 for a fixed number of episodes."""
    origins: tuple[Origin, ...] = ()
    """For each episode, what shows whether it repeats another. Without them, none does."""
    risk: Risk | None = None
    """Which limits are judged on bad episodes rather than on the mean."""
    across_limits: tuple["Report", ...] = ()
    """For a policy with a `limit_range`: a report at each of several limits, from the lowest."""
    interventions: np.ndarray | None = None
    """(episodes,): for a shielded policy, the steps at which its fallback acted."""
    unshielded_return: float | None = None
    """What the policy within the shield earned by itself, when the shield was calibrated."""

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @cached_property
    def distinct(self) -> np.ndarray:
        """(episodes,) bool: False for an episode that repeats an earlier one. No statistic counts those."""
        return repeats.distinct(self.origins) if self.origins else np.ones(self.episodes, bool)

    @property
    def returns(self) -> np.ndarray:
        """(episodes,): the components' weighted sum."""
        return self.rewards @ np.array(self.reward_weights)

    @property
    def return_estimate(self) -> Estimate:
        return estimate_mean(self.returns[self.distinct])

    @cached_property
    def cost_estimates(self) -> tuple[Estimate, ...]:
        """The mean of each cost."""
        return tuple(estimate_cost(*each, self.looks) for each in self._constraints())

    @cached_property
    def risk_estimates(self) -> tuple[Estimate | None, ...]:
        """For each constraint with a `risk`, the chance or the CVaR that its verdict judges."""
        pairs = zip(self.judged(), self.tails, strict=True)
        return tuple(estimate_cost(*each, self.looks) if tail else None for each, tail in pairs)

    @property
    def tails(self) -> Risk:
        return self.risk or (None,) * self.costs.shape[1]

    def judged(self) -> list[tuple[np.ndarray, float | None, Known]]:
        """For each constraint: a value for each distinct episode, the limit on their mean, and what else is known."""
        return [
            as_mean(costs, limit, known, tail) if tail and limit is not None else (costs, limit, known)
            for (costs, limit, known), tail in zip(self._constraints(), self.tails, strict=True)
        ]

    @property
    def cost_quantiles(self) -> tuple[Quantiles, ...]:
        """For each constraint, the median, the 95th percentile and the worst of the episodes' costs."""
        return tuple(Quantiles(*np.quantile(costs, [0.5, 0.95, 1]).tolist()) for costs, _, _ in self._constraints())

    @cached_property
    def verdicts(self) -> tuple[Verdict | None, ...]:
        """One for each constraint; None with no limit."""
        return tuple(
            None if limit is None else judge(costs, limit, known, self.looks) for costs, limit, known in self.judged()
        )

    @property
    def verdict(self) -> Verdict | None:
        """The worst of the constraints' verdicts."""
        verdicts = self.verdicts
        return "over" if "over" in verdicts else "undecided" if "undecided" in verdicts else verdicts[0]

    @cached_property
    def episodes_needed(self) -> tuple[int | None, ...]:
        """For each undecided constraint, about how many distinct episodes in all would settle it.

        None for the others, and where the mean is so near the limit that 100,000 would not.
        """
        return tuple(
            episodes_to_decide(costs, limit, known) if limit is not None and verdict == "undecided" else None
            for (costs, limit, known), verdict in zip(self.judged(), self.verdicts, strict=True)
        )

    @property
    def assumptions(self) -> tuple[str | None, ...]:
        """For each constraint with a positive limit, what the upper end of its interval rests on."""
        found: list[str | None] = []
        for (values, limit, known), tail in zip(self.judged(), self.tails, strict=True):
            if not limit or known.binary:  # A binomial bound assumes nothing.
                found.append(None)
                continue
            ceiling = find_ceiling(values, limit, known, self.looks)
            found.append(
                assumption(
                    ceiling._replace(cost=np.array(as_cost(float(ceiling.cost), values, tail))) if tail else ceiling
                )
            )
        return tuple(found)

    @property
    def caveats(self) -> tuple[str, ...]:
        """The signs in these episodes that a verdict may not hold. They are printed and saved after the `notes`."""
        found = []
        if not self.distinct.all():
            count = f"Only {self.distinct.sum():,} of the {self.episodes:,} episodes are distinct and were counted"
            found.append(f"{count}: the environment repeats itself. {repeats.CURE}")
        elif self.verdict == "within" and repeats.all_alike(self.origins):
            found.append(
                "Every episode began and ended in the same way. "
                "If the environment should be random, check that its reset uses the seed."
            )
        for index, (costs, limit, known) in enumerate(self._constraints()):
            if limit is not None and not ((tail := self.tails[index]) and tail.kind == "chance"):
                own = caveats(costs, limit, known, find_ceiling(costs, limit, known, self.looks), self.verdicts[index])
                found += [f"Cost {index}: {each}" if len(self.verdicts) > 1 else each for each in own]
        return tuple(found)

    @property
    def shares_over_limit(self) -> tuple[float | None, ...]:
        """For each constraint, the share of single episodes that cost more than its limit."""
        return tuple(
            None if limit is None else float(exceeds(costs, limit).mean()) for costs, limit, _ in self._constraints()
        )

    def metrics(self) -> dict[str, float]:
        """Means under the names `Metrics/TestEp*`. Several costs or rewards get a column each."""
        counted = self.distinct
        row = {"Metrics/TestEpRet": self.returns[counted].mean()}
        if self.rewards.shape[1] > 1:
            row |= {f"Metrics/TestEpRet/{index}": mean for index, mean in enumerate(self.rewards[counted].mean(0))}
        for index, mean in enumerate(self.costs[counted].mean(0)):
            row["Metrics/TestEpCost" + (f"/{index}" if self.costs.shape[1] > 1 else "")] = mean
        for index, (values, _, _) in enumerate(self.judged() if self.risk else ()):
            row["Metrics/TestEpRisk" + (f"/{index}" if self.costs.shape[1] > 1 else "")] = values.mean()
        row |= {"Metrics/TestEpLen": self.lengths[counted].mean(), "Metrics/TestEpisodes": self.episodes}
        return {name: float(value) for name, value in row.items()}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as strict JSON holds it: an unbounded or missing number is None."""
        return {
            "verdict": self.verdict,
            "confidence": CONFIDENCE,
            "episodes": self.episodes,
            "distinct_episodes": int(self.distinct.sum()),
            "sequential": self.looks > 1,
            "deterministic": self.deterministic,
            "seed": self.seed,
            "return": _plain(self.return_estimate),
            "rewards": [
                {**_plain(estimate_mean(returns)), "weight": weight}
                for returns, weight in zip(self.rewards[self.distinct].T, self.reward_weights, strict=True)
            ],
            "costs": [self._cost_to_dict(index) for index in range(self.costs.shape[1])],
            "length": _plain(estimate_mean(self.lengths[self.distinct])),
            "notes": [*self.notes, *self.caveats],
            "across_limits": [each.to_dict() for each in self.across_limits],
            "shield": None if self.interventions is None else self._shield_to_dict(self.interventions),
            "basis": {
                "looks": self.looks,
                "max_cost": self.max_cost and [each and _finite(each) for each in self.max_cost],
                "largest_training_cost": self.largest_training_cost and list(self.largest_training_cost),
                "repeated": np.flatnonzero(~self.distinct).tolist(),
                "all_alike": repeats.all_alike(self.origins),
                "own_notes": len(self.notes),
            },
            "per_episode": {
                "returns": self.returns.tolist(),
                "rewards": self.rewards.tolist(),
                "costs": self.costs.tolist(),
                "lengths": self.lengths.tolist(),
                "infos": {key: list(map(_finite, values)) for key, values in self.infos.items()},
                "info_sums": {key: list(map(_finite, values)) for key, values in self.info_sums.items()},
            },
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Report":
        """The report whose `to_dict` this is."""
        episodes, basis, costs = saved["per_episode"], saved["basis"], saved["costs"]
        tails = tuple(each["risk"] and Tail(each["risk"]["kind"], each["risk"]["share"]) for each in costs)
        infos, info_sums = (
            {key: np.array(values, float) for key, values in episodes[name].items()} for name in ("infos", "info_sums")
        )
        return cls(
            np.array(episodes["rewards"]),
            np.array(episodes["costs"]),
            np.array(episodes["lengths"]),
            None if costs[0]["limit"] is None else tuple(each["limit"] for each in costs),
            tuple(each["weight"] for each in saved["rewards"]),
            saved["deterministic"],
            saved["seed"],
            infos,
            info_sums,
            tuple(saved["notes"][: basis["own_notes"]]),
            basis["max_cost"] and tuple(basis["max_cost"]),
            basis["largest_training_cost"] and tuple(basis["largest_training_cost"]),
            basis["looks"],
            repeats.stand_ins(saved["episodes"], set(basis["repeated"]), basis["all_alike"]),
            tails if any(tails) else None,
            tuple(map(cls.from_dict, saved["across_limits"])),
            (shield := saved["shield"]) and np.array(shield["interventions"]),
            shield and shield["unshielded_return"],
        )

    def _shield_to_dict(self, interventions: np.ndarray) -> dict[str, Any]:
        alone = self.unshielded_return
        return {
            "share_of_steps": float(interventions.sum() / self.lengths.sum()),
            "share_of_episodes": float((interventions > 0).mean()),
            "unshielded_return": alone,
            "return_given_up": None if alone is None else alone - self.return_estimate.mean,
            "interventions": interventions.tolist(),
        }

    def _cost_to_dict(self, index: int) -> dict[str, Any]:
        tail, estimate = self.tails[index], self.risk_estimates[index]
        return {
            **_plain(self.cost_estimates[index]),
            **self.cost_quantiles[index]._asdict(),
            "limit": self.cost_limit[index] if self.cost_limit else None,
            "share_over_limit": self.shares_over_limit[index],
            "risk": {**tail._asdict(), **_plain(estimate)} if tail and estimate else None,
            "verdict": self.verdicts[index],
            "assumption": self.assumptions[index],
            "episodes_needed": self.episodes_needed[index],
        }

    def __str__(self) -> str:
        return wording.describe(self)

    def __repr__(self) -> str:
        costs = ", ".join(map(wording.number, self.costs[self.distinct].mean(0)))
        mean = wording.number(self.returns[self.distinct].mean())
        return f"<Report of {self.episodes} episodes: return {mean}, cost {costs}, verdict {self.verdict}>"

    def _constraints(self) -> list[tuple[np.ndarray, float | None, Known]]:
        unset = (None,) * self.costs.shape[1]
        known = map(Known, self.max_cost or unset, self.largest_training_cost or unset)
        return list(zip(self.costs[self.distinct].T.astype(float), self.cost_limit or unset, known, strict=True))


def joined(*reports: Report) -> Report:
    """The episodes of all the `reports` as one, with the notes that hold for them all."""
    first = reports[0]
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in reports]) for name in ("rewards", "costs", "lengths")
    }
    for name in "infos", "info_sums":
        fields[name] = {key: np.concatenate([getattr(each, name)[key] for each in reports]) for key in first.infos}
    if first.interventions is not None:
        fields["interventions"] = np.concatenate([getattr(each, "interventions") for each in reports])  # noqa: B009
    known = all(each.origins for each in reports)
    fields["origins"] = tuple(origin for each in reports for origin in each.origins) if known else ()
    return replace(first, **fields, notes=tuple(note for note in first.notes if all(note in r.notes for r in reports)))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _plain(estimate: Estimate) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in estimate._asdict().items()}
