"""The parts from which users build their own algorithms. These names are stable; their home modules are not."""

from lit_saferl.batches import Offer, Samples
from lit_saferl.config.settings import Settings, setting
from lit_saferl.constraints.base import Constraint
from lit_saferl.constraints.lagrange import LagrangeMultiplier
from lit_saferl.constraints.pid import PIDMultiplier
from lit_saferl.constraints.target import CostSignal
from lit_saferl.functional.distributions import Distribution
from lit_saferl.updates.on_policy.first_order import FirstOrderUpdate
from lit_saferl.updates.on_policy.ppo import PPOUpdate
from lit_saferl.updates.on_policy.trpo import TRPOUpdate

__all__ = [
    "Constraint",
    "CostSignal",
    "Distribution",
    "FirstOrderUpdate",
    "LagrangeMultiplier",
    "Offer",
    "PIDMultiplier",
    "PPOUpdate",
    "Samples",
    "Settings",
    "TRPOUpdate",
    "setting",
]
