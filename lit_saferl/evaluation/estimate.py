"""What stands in for a report when there is no environment."""

from dataclasses import dataclass
from typing import Any

import torch

from lit_saferl.formatting import number
from lit_saferl.functional.columns import columns


@dataclass(frozen=True)
class FittedEstimate:
    """An episode's means by fitted Q evaluation. No episode was run, so it has no interval and gives no verdict."""

    episode_return: float
    costs: tuple[float, ...]
    length: float
    cost_limit: tuple[float, ...] | None = None
    notes: tuple[str, ...] = ()

    def metrics(self) -> dict[str, float]:
        costs = torch.tensor(self.costs, dtype=torch.float64)
        return columns({"Metrics/EstimatedEpRet": self.episode_return, "Metrics/EstimatedEpCost": costs})

    def to_dict(self) -> dict[str, Any]:
        limits = self.cost_limit or (None,) * len(self.costs)
        return {
            "verdict": None,
            "estimated_by": "fitted Q evaluation",
            "episodes": 0,
            "return": {"estimate": self.episode_return},
            "costs": [{"estimate": cost, "limit": limit} for cost, limit in zip(self.costs, limits, strict=True)],
            "length": {"estimate": self.length},
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "FittedEstimate":
        costs, limits = zip(*((each["estimate"], each["limit"]) for each in saved["costs"]), strict=True)
        earned, length = saved["return"]["estimate"], saved["length"]["estimate"]
        return cls(earned, costs, length, None if limits[0] is None else limits, tuple(saved["notes"]))

    def __str__(self) -> str:
        lines = ["ESTIMATE by fitted Q evaluation on the dataset; no episode was run"]
        lines.append(f"  Return  about {number(self.episode_return)}")
        for index, cost in enumerate(self.costs):
            name = f"Cost {index}" if len(self.costs) > 1 else "Cost"
            limit = self.cost_limit[index] if self.cost_limit else None
            against = "" if limit is None else f"  limit {limit:g}{', which this is OVER' * (cost > limit)}"
            lines.append(f"  {name:<6}  about {number(cost)}{against}")
        lines.append(f"  Length  about {number(self.length)}")
        lines.append("No verdict: an estimate can be far off where the policy leaves the data. Give env to measure it.")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])
