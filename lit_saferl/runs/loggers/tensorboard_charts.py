"""What TensorBoard shows first: a few series under plain names, and the charts that set cost against its limit."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_EPISODES = re.compile(r"Metrics/(Ep|TestEp|EstimatedEp)(Ret|Cost)(/\d+)?")
_KINDS = {"Ep": "training", "TestEp": "evaluation", "EstimatedEp": "estimated"}
_LIMIT, _RISK_LIMIT = "Metrics/CostLimit", "Metrics/RiskLimit"


def headlines(row: Mapping[str, float]) -> dict[str, float]:
    """TensorBoard sorts by name, and would open its first page and its table of runs with the losses."""
    found = {}
    for name, value in row.items():
        if name.startswith(_LIMIT):
            found["Episodes/cost limit" + name.removeprefix(_LIMIT).replace("/", " ")] = value
        elif match := _EPISODES.fullmatch(name):
            kind, quantity, index = match.groups("")
            # Under `risk` the limit is on the chance or the CVaR, and the mean cost says nothing of it.
            risk = row.get(f"Metrics/{kind}Risk{index}")
            limited, limit = (value, _LIMIT + index) if risk is None else (risk, _RISK_LIMIT + index)
            if quantity == "Cost" and limit in row:
                found[_excess(kind, index)] = limited - row[limit]
            if kind != "EstimatedEp" and (quantity == "Cost" or not index):
                word = "return" if quantity == "Ret" else "cost" + index.replace("/", " ")
                found[f"Episodes/{_KINDS[kind]} {word}"] = value
    return found


def costs_in(row: Mapping[str, float]) -> list[tuple[str, str]]:
    """The kind and the index of each cost to chart. Evaluation comes in few rows, so it is always expected."""
    matches = [match for name in row if (match := _EPISODES.fullmatch(name)) and match[2] == "Cost"]
    return [(kind, match[3] or "") for match in matches for kind in (match[1], "TestEp")]


def layout(costs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """For `add_custom_scalars`. Tags are regular expressions there."""
    sections: dict[str, Any] = {}
    for kind, index in costs:
        cost = "Cost" + index.replace("/", " ")
        tags = {
            "Return: higher is better": [f"Metrics/{kind}Ret"],
            f"{cost} and its limit": [f"Metrics/{kind}Cost{index}", _LIMIT + index],
            f"{cost} minus its limit: above 0 is over": [_excess(kind, index)],
        }
        charts = {title: ["Multiline", [f"{name}$" for name in names]] for title, names in tags.items()}
        sections.setdefault(f"{_KINDS[kind].capitalize()} episodes", {}).update(charts)
    return sections


def _excess(kind: str, index: str) -> str:
    return f"Over the limit/{_KINDS[kind]} cost{index.replace('/', ' ')} minus limit"
