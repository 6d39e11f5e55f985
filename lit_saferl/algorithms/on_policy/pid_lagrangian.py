"""Algorithms whose multiplier is set by a PID controller (Stooke et al. 2020, arXiv:2007.03964)."""

from typing import Any

from lit_saferl.algorithms.on_policy.base import NETWORK_AUTO_LR, OnPolicy
from lit_saferl.constraints.pid import PID, PIDMultiplier
from lit_saferl.nets.mlp import Network
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.on_policy.second_order import TrustRegion
from lit_saferl.updates.on_policy.trpo import TRPOUpdate


class CPPOPID(OnPolicy):
    """PPO with a PID-controlled multiplier."""

    def __init__(
        self,
        env: Any,
        *,
        ppo: Clipping = Clipping(),
        pid: PID = PID(),
        actor: Network = NETWORK_AUTO_LR,
        critic: Network = NETWORK_AUTO_LR,
        cost_critic: Network = NETWORK_AUTO_LR,
        **shared: Any,
    ) -> None:
        update, constraint = PPOUpdate(ppo), PIDMultiplier(pid)
        super().__init__(env, update, constraint, actor=actor, critic=critic, cost_critic=cost_critic, **shared)


class TRPOPID(OnPolicy):
    """TRPO with a PID-controlled multiplier."""

    def __init__(self, env: Any, *, trust_region: TrustRegion = TrustRegion(), pid: PID = PID(), **shared: Any) -> None:
        super().__init__(env, TRPOUpdate(trust_region), PIDMultiplier(pid), **shared)
