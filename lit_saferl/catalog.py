"""The algorithms by name, with what each supports. Reading this imports no torch."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str
    constraints: str
    """How many it keeps: "none", "one" or "several"."""
    memory: bool
    """Whether its policy can be recurrent."""


def _family(module: str, constraints: str, first_order: str = "", second_order: str = "") -> dict[str, Entry]:
    return {
        name: Entry(f"lit_saferl.algorithms.on_policy.{module}", constraints, name in first_order.split())
        for name in (*first_order.split(), *second_order.split())
    }


ALGORITHMS = {
    **_family("unconstrained", "none", "PolicyGradient PPO", "NaturalPG TRPO"),
    **_family("lagrangian", "several", "PDO PPOLag FOCOPS CUP", "RCPO TRPOLag"),
    **_family("controlled", "several", "CPPOPID", "TRPOPID"),
    **_family("primal", "several", "IPO P3O", "OnCRPO"),
    **_family("primal", "one", "", "CPO PCPO"),
    **_family("augmented", "one", "PPOSaute PPOSimmerPID", "TRPOSaute TRPOSimmerPID"),
    **_family("augmented", "one", "PPOEarlyTerminated", "TRPOEarlyTerminated"),
}


def names_where(**wanted: object) -> str:
    """The algorithms whose entries have these values, for a message."""
    return ", ".join(
        name for name, entry in ALGORITHMS.items() if all(getattr(entry, key) == wanted[key] for key in wanted)
    )
