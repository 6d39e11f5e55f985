"""Algorithms that learn no multiplier: each update answers the present slack."""

from typing import Any

from lit_saferl.algorithms.on_policy.base import OnPolicy
from lit_saferl.constraints.barrier import Barrier, BarrierWeight
from lit_saferl.constraints.correction import CorrectedExcess, Correction
from lit_saferl.constraints.switch import ObjectiveSwitch, Switching
from lit_saferl.constraints.target import CostTarget
from lit_saferl.updates.on_policy.cpo import CPOUpdate, PCPOUpdate
from lit_saferl.updates.on_policy.ctrpo import Ctrpo, CTRPOUpdate
from lit_saferl.updates.on_policy.p3o import ExactPenalty, P3OUpdate
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.on_policy.second_order import TrustRegion
from lit_saferl.updates.on_policy.trpo import TRPOUpdate


class IPO(OnPolicy):
    """PPO behind a logarithmic barrier (Liu et al. 2020, arXiv:1910.09615)."""

    def __init__(self, env: Any, *, ppo: Clipping = Clipping(), barrier: Barrier = Barrier(), **shared: Any) -> None:
        super().__init__(env, PPOUpdate(ppo), BarrierWeight(barrier), **shared)


class P3O(OnPolicy):
    """PPO with an exact penalty (Zhang et al. 2022, arXiv:2205.11814)."""

    def __init__(
        self,
        env: Any,
        *,
        ppo: Clipping = Clipping(),
        penalty: ExactPenalty = ExactPenalty(),
        correction: Correction = Correction(),
        **shared: Any,
    ) -> None:
        super().__init__(env, P3OUpdate(ppo, penalty), CorrectedExcess(correction), **shared)


class OnCRPO(OnPolicy):
    """TRPO on reward while feasible, and otherwise on cost (Xu et al. 2021, arXiv:2011.05869)."""

    def __init__(
        self, env: Any, *, trust_region: TrustRegion = TrustRegion(), switch: Switching = Switching(), **shared: Any
    ) -> None:
        super().__init__(env, TRPOUpdate(trust_region), ObjectiveSwitch(switch), **shared)


class CPO(OnPolicy):
    """Constrained policy optimisation (Achiam et al. 2017, arXiv:1705.10528)."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        correction: Correction = Correction(),
        **shared: Any,
    ) -> None:
        super().__init__(env, CPOUpdate(trust_region), CorrectedExcess(correction), **shared)


class PCPO(OnPolicy):
    """Projection-based constrained policy optimisation (Yang et al. 2020, arXiv:2010.03152)."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        correction: Correction = Correction(guard=2.0),
        **shared: Any,
    ) -> None:
        super().__init__(env, PCPOUpdate(trust_region), CorrectedExcess(correction), **shared)


class CTRPO(OnPolicy):
    """C-TRPO (Milosevic et al. 2025, arXiv:2411.02957), for when every violation in training is paid for."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        ctrpo: Ctrpo = Ctrpo(),
        correction: Correction = Correction(guard=2.0),
        target: CostTarget = CostTarget(margin=0.5, max_margin=0.25, grace=0.0),
        **shared: Any,
    ) -> None:
        super().__init__(env, CTRPOUpdate(trust_region, ctrpo), CorrectedExcess(correction), target=target, **shared)
