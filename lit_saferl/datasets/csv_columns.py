"""Which columns of a CSV log hold which field."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

from lit_saferl.datasets.log import ENDINGS, check_fields
from lit_saferl.datasets.options import NAMES, Reading
from lit_saferl.errors import DatasetError, SettingError, did_you_mean

_VECTORS = ("observation", "action", "next_observation")
_ORDER_COLUMNS = {"step": ("step", "timestep"), "time": ("time", "timestamp", "datetime", "date", "t")}
"""Columns that only show the order of the rows."""
Index = Mapping[str, list[int]]


def _normalized(name: str) -> str:
    """A column's name without what people and spreadsheets vary: `Next Obs[0]` is `next_obs_0`.

    The `#` of a commented header stays with its name when a spreadsheet or pandas moves that column.
    """
    return re.sub(r"[\s\u200b\ufeff_.\-/\[\]()]+", "_", name.casefold().lstrip("#")).strip("_")


def count_fields(header: Sequence[str], reading: Reading) -> int:
    """How many fields these names seem to hold. This tells the header from a title."""
    names, named = [_normalized(cell) for cell in header], reading.named()
    index = _index(names)
    return sum(
        any(_matches(index, pattern) for pattern in named[field])
        if field in named
        else bool(_default_columns(names, field))
        for field in NAMES
    )


def find_columns(name: str, header: Sequence[str], reading: Reading) -> dict[str, list[int]]:
    """Each field's columns, in the order of its components."""
    names = [_normalized(cell) for cell in header]
    index, counts = _index(names), Counter(names)
    found = {
        field: [column for pattern in patterns for column in _named_columns(name, header, index, pattern)]
        for field, patterns in reading.named().items()
    }
    stated = set(found)
    if "observation" in stated and "next_observation" not in stated:
        wanted = [f"next_{names[column]}" for column in found["observation"]]
        if any(each in index for each in wanted):
            found["next_observation"] = [
                column for each in wanted for column in _named_columns(name, header, index, each)
            ]
    taken = {column for columns in found.values() for column in columns}
    free = ["" if column in taken else each for column, each in enumerate(names)]
    for field in NAMES:
        if field not in found and (usual := _default_columns(free, field)):
            found[field] = list(usual) if field == "env" else _ordered(name, header, field, usual)
    check_fields(name, found, [cell.strip() for cell in header if cell.strip()])
    for field, columns in found.items():
        if twice := [column for column in columns if counts[names[column]] > 1]:
            raise DatasetError(f"{name} has two columns called {header[twice[0]]!r}. Rename or remove one.")
        if field in ENDINGS and len(columns) > 1:
            raise _ambiguous(name, header, field, columns)
    if "next_observation" in found and not stated & {"observation", "next_observation"}:
        found["next_observation"] = _paired(name, free, found["observation"])
    for field, usual_names in _ORDER_COLUMNS.items():
        if clocks := [column for column, each in enumerate(free) if each in usual_names]:
            found[field] = clocks[:1] if field == "step" else [min(clocks, key=lambda at: usual_names.index(free[at]))]
    return found


def _index(names: Sequence[str]) -> Index:
    index: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        if name:
            index.setdefault(name, []).append(column)
    return index


def _matches(index: Index, pattern: str) -> list[int]:
    """A pattern may include the comment mark that the header's first name has lost."""
    for name in dict.fromkeys(map(_normalized, (pattern, pattern.lstrip("#% \t").strip('"')))):
        columns = index.get(name)
        if "*" in name:
            expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", name))))
            columns = sorted(column for each in filter(expression.fullmatch, index) for column in index[each])
        if columns:
            return columns
    return []


def _named_columns(name: str, header: Sequence[str], index: Index, pattern: str) -> list[int]:
    if not (columns := _matches(index, pattern)):
        raise SettingError(
            f"{name} has no column {pattern!r}, which reading.columns needs.{did_you_mean(pattern, header)}"
        )
    return columns


def _default_columns(names: Sequence[str], field: str) -> dict[int, tuple[str, str]]:
    """The columns that have one of the field's default names, each with that name and its suffix."""
    # `obs_speed` is surely part of the observation, but `cost_limit` is not a cost.
    suffix = r"\d*|(?<=_).+" if field in _VECTORS else "" if field in (*ENDINGS, "env") else r"\d*"
    # `action_mask_0` is no part of the action.
    other = r"(?!action_masks?_?\d+$)" if field == "action" else ""
    expression = re.compile(f"{other}({'|'.join(NAMES[field])})_?({suffix})")
    return {column: (hit[1], hit[2]) for column, name in enumerate(names) if (hit := expression.fullmatch(name))}


def _ordered(name: str, header: Sequence[str], field: str, usual: dict[int, tuple[str, str]]) -> list[int]:
    kinds = {(stem, bool(rest), rest.isdecimal()) for stem, rest in usual.values()}
    if len(kinds) > 1 or any("next" in rest.split("_") for _, rest in usual.values()):
        raise _ambiguous(name, header, field, list(usual))
    if not all(rest.isdecimal() for _, rest in usual.values()):
        if len(set(usual.values())) > 1 and field != "next_observation":
            warnings.warn(
                f"{name}'s {field} is read in the file's order: {', '.join(header[each] for each in usual)}. "
                "The policy will use the same. To set the order, number the columns or list them in reading.columns.",
                stacklevel=6,
            )
        return list(usual)
    columns = sorted(usual, key=lambda column: int(usual[column][1]))
    numbers = [int(usual[column][1]) for column in columns]
    if numbers[0] > 1 or numbers[-1] - numbers[0] + 1 != len(set(numbers)):
        raise DatasetError(
            f"{name}'s {field} columns are numbered {', '.join(map(str, numbers))}, so some are missing. "
            f"Add them, or name those to use with reading.columns, as [{field}=NAME,{field}=NAME]."
        )
    return columns


def _paired(name: str, names: Sequence[str], observation: list[int]) -> list[int]:
    """The next observation's columns, in the order of the observation's."""
    own, usual = _default_columns(names, "observation"), _default_columns(names, "next_observation")
    following = {rest: column for column, (_, rest) in usual.items()}
    if unpaired := [names[each] for each in observation if own[each][1] not in following]:
        raise DatasetError(f"{name} has next_observation columns, but none for {unpaired[0]}. Add it.")
    if len(usual) != len(observation):
        raise DatasetError(f"{name} has more next_observation columns than observation columns. Give both the same.")
    return [following[own[column][1]] for column in observation]


def _ambiguous(name: str, header: Sequence[str], field: str, columns: list[int]) -> DatasetError:
    return DatasetError(
        f"{name}'s {field} could be in the columns {', '.join(repr(header[each]) for each in columns[:20])}. "
        f"Name those to use with reading.columns, as [{field}=NAME]."
    )
