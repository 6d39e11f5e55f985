"""Algorithms that weigh cost against reward by a Lagrange multiplier."""

from typing import Any

from lit_saferl.algorithms.on_policy.base import NETWORK_AUTO_LR, OnPolicy
from lit_saferl.constraints.lagrange import Lagrange, LagrangeMultiplier
from lit_saferl.nets.mlp import Network
from lit_saferl.updates.on_policy.cup import CostProjection, CUPUpdate
from lit_saferl.updates.on_policy.first_order import PolicyGradientUpdate
from lit_saferl.updates.on_policy.focops import Focops, FOCOPSUpdate
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.on_policy.second_order import TrustRegion
from lit_saferl.updates.on_policy.trpo import NaturalUpdate, TRPOUpdate


class PPOLag(OnPolicy):
    """PPO with a Lagrange multiplier (Ray et al. 2019). The one to try first."""

    def __init__(
        self,
        env: Any,
        *,
        ppo: Clipping = Clipping(),
        lagrange: Lagrange = Lagrange(),
        actor: Network = NETWORK_AUTO_LR,
        critic: Network = NETWORK_AUTO_LR,
        cost_critic: Network = NETWORK_AUTO_LR,
        **shared: Any,
    ) -> None:
        update, constraint = PPOUpdate(ppo), LagrangeMultiplier(lagrange)
        super().__init__(env, update, constraint, actor=actor, critic=critic, cost_critic=cost_critic, **shared)


class TRPOLag(OnPolicy):
    """TRPO with a Lagrange multiplier (Ray et al. 2019)."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        lagrange: Lagrange = Lagrange(),
        **shared: Any,
    ) -> None:
        super().__init__(env, TRPOUpdate(trust_region), LagrangeMultiplier(lagrange), **shared)


class PDO(OnPolicy):
    """Primal-dual optimisation: the plain policy gradient on the Lagrangian."""

    def __init__(self, env: Any, *, lagrange: Lagrange = Lagrange(), **shared: Any) -> None:
        super().__init__(env, PolicyGradientUpdate(), LagrangeMultiplier(lagrange), **shared)


class RCPO(OnPolicy):
    """Reward constrained policy optimisation (Tessler et al. 2019, arXiv:1805.11074)."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        lagrange: Lagrange = Lagrange(),
        **shared: Any,
    ) -> None:
        super().__init__(env, NaturalUpdate(trust_region), LagrangeMultiplier(lagrange), **shared)


# These two overshoot the limit early on, and a policy that then learns to fail sooner seldom unlearns it.
GUARDED = Lagrange(guard=2.0)


class FOCOPS(OnPolicy):
    """First-order constrained optimisation in policy space (Zhang et al. 2020, arXiv:2002.06506)."""

    def __init__(self, env: Any, *, focops: Focops = Focops(), lagrange: Lagrange = GUARDED, **shared: Any) -> None:
        super().__init__(env, FOCOPSUpdate(focops), LagrangeMultiplier(lagrange), **shared)


class CUP(OnPolicy):
    """Constrained update projection (Yang et al. 2022, arXiv:2209.07089)."""

    def __init__(
        self,
        env: Any,
        *,
        ppo: Clipping = Clipping(),
        projection: CostProjection = CostProjection(),
        lagrange: Lagrange = GUARDED,
        **shared: Any,
    ) -> None:
        super().__init__(env, CUPUpdate(ppo, projection), LagrangeMultiplier(lagrange), **shared)
