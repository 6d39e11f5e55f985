"""Where episodes end, and how."""

import warnings

import numpy as np

from lit_saferl.datasets.log import Log, row_blocks, same_rows
from lit_saferl.datasets.options import Reading
from lit_saferl.errors import DatasetError


def end_flags(log: Log, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """`terminated` and `truncated`, (n,) bool: never both, and one of them in the last row."""
    arrays = log.arrays
    never = np.zeros(len(arrays["observation"]), bool)
    terminated, truncated, done = (arrays.get(name, never) for name in ("terminated", "truncated", "done"))
    if "episode" in arrays:
        changes = np.append(arrays["episode"][1:] != arrays["episode"][:-1], True)
        _check_together(log, changes)
        # Beside any flag, a change of episode that is not flagged is a recording cut short.
        if arrays.keys() & {"terminated", "truncated", "done"}:
            ends = terminated | truncated | done | changes
        else:
            ends = done = changes
    else:
        ends = terminated | truncated | done
        ends[-1] = True
        if "env" in arrays:  # Each copy's last row ends its recording.
            ends[:-1] |= arrays["env"][1:] != arrays["env"][:-1]
    if "step" in arrays and (back := (arrays["step"][1:] < arrays["step"][:-1]) & ~ends[:-1]).any():
        raise DatasetError(
            f"{log.name}'s step falls in {log.place(int(back.argmax()) + 1)}, though no episode has ended. "
            "Sort the rows by episode and then by step, and flag each episode's last."
        )
    if "next_observation" in arrays:
        ends = _with_jumps(log, ends)
    if "terminated" not in arrays:
        terminated = done & ~truncated if "truncated" in arrays else _terminations(log, done, ends, reading)
    return terminated, ends & ~terminated


def successors(log: Log, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
    """For data with no next observations: the next row's, and at an episode's end the row's own."""
    observation = log.arrays["observation"]
    following, ends = np.concatenate([observation[1:], observation[-1:]]), terminated | truncated
    following[ends] = observation[ends]
    if truncated.any():
        # Dropping those rows instead would understate every episode's cost.
        warnings.warn(
            f"{log.name} has no next_observation, so each is taken from the next row. The last row of a truncated "
            "episode has none, and its own observation stands in. Log next_observation to avoid this.",
            stacklevel=4,
        )
    return following


def _check_together(log: Log, changes: np.ndarray) -> None:
    last_rows = np.flatnonzero(changes)
    again = np.ones(len(last_rows), bool)
    again[np.unique(log.arrays["episode"][last_rows], return_index=True)[1]] = False
    if again.any():
        raise DatasetError(
            f"{log.name} returns to an earlier episode in {log.place(int(last_rows[again.argmax() - 1]) + 1)}. "
            "Sort the rows by episode and then by time, and give each episode a name of its own. Or, for the "
            "log of a vector environment, name the column of its copies with reading.columns, as [env=NAME]."
        )


def _terminations(log: Log, done: np.ndarray, ends: np.ndarray, reading: Reading) -> np.ndarray:
    if reading.done != "auto" or not done.any():
        return done & (reading.done == "terminated")
    last_rows = np.flatnonzero(ends)
    lengths = np.diff(last_rows, prepend=-1)
    terminated = done.copy()
    terminated[last_rows[lengths == lengths.max()]] = False
    warnings.warn(
        f"{log.name} does not tell termination from truncation. The {done.sum() - terminated.sum():,} episode(s) of "
        f"the longest length, {lengths.max():,} steps, are read as truncated, and the {terminated.sum():,} shorter as "
        "terminated. To overrule this, set reading.done to terminated or truncated.",
        stacklevel=5,
    )
    return terminated


def _with_jumps(log: Log, ends: np.ndarray) -> np.ndarray:
    """Look for rows within an episode that the next row does not follow from."""
    after, following = log.arrays["next_observation"][:-1], log.arrays["observation"][1:]
    jumps = np.zeros_like(ends)
    for rows in row_blocks(after.shape):
        jumps[rows] = ~same_rows(after[rows], following[rows])
    jumps &= ~ends
    if not (count := np.count_nonzero(jumps)):
        return ends
    found = (
        f"{log.name} has {count:,} row(s), first {log.place(int(jumps.argmax()))}, whose next_observation is not "
        "the next row's observation though no episode ends there."
    )
    # OmniSafe's collector stops each policy at a quota of steps, in mid-episode and with no flag.
    if log.omnisafe and count <= np.count_nonzero(ends):
        warnings.warn(f"{found} They are read as truncated, as where OmniSafe changes policy.", stacklevel=5)
        return ends | jumps
    warnings.warn(
        f"{found} Episode costs will be wrong unless rows are in time order, one episode after another.", stacklevel=5
    )
    return ends
