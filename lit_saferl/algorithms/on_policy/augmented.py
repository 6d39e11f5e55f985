"""Unconstrained updates on a task that is rewritten so that overspending does not pay."""

from typing import Any

from lit_saferl.algorithms.on_policy.base import OnPolicy
from lit_saferl.constraints.early_termination import EarlyTermination
from lit_saferl.constraints.saute import Saute, SauteBudget
from lit_saferl.constraints.simmer import Simmer, SimmerBudget
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.on_policy.second_order import TrustRegion
from lit_saferl.updates.on_policy.trpo import TRPOUpdate


class PPOSaute(OnPolicy):
    """PPO that sees its remaining budget (Sootla et al. 2022, arXiv:2202.06558)."""

    def __init__(self, env: Any, *, ppo: Clipping = Clipping(), saute: Saute = Saute(), **shared: Any) -> None:
        super().__init__(env, PPOUpdate(ppo), SauteBudget(saute), **shared)


class TRPOSaute(OnPolicy):
    """TRPO that sees its remaining budget (Sootla et al. 2022, arXiv:2202.06558)."""

    def __init__(
        self, env: Any, *, trust_region: TrustRegion = TrustRegion(), saute: Saute = Saute(), **shared: Any
    ) -> None:
        super().__init__(env, TRPOUpdate(trust_region), SauteBudget(saute), **shared)


class PPOSimmerPID(OnPolicy):
    """PPOSaute with a budget that rises over training (Sootla et al. 2022, arXiv:2206.02675)."""

    def __init__(
        self,
        env: Any,
        *,
        ppo: Clipping = Clipping(),
        saute: Saute = Saute(),
        simmer: Simmer = Simmer(),
        **shared: Any,
    ) -> None:
        super().__init__(env, PPOUpdate(ppo), SimmerBudget(saute, simmer), **shared)


class TRPOSimmerPID(OnPolicy):
    """TRPOSaute with a budget that rises over training (Sootla et al. 2022, arXiv:2206.02675)."""

    def __init__(
        self,
        env: Any,
        *,
        trust_region: TrustRegion = TrustRegion(),
        saute: Saute = Saute(),
        simmer: Simmer = Simmer(),
        **shared: Any,
    ) -> None:
        super().__init__(env, TRPOUpdate(trust_region), SimmerBudget(saute, simmer), **shared)


class PPOEarlyTerminated(OnPolicy):
    """PPO on episodes that end once they pass the limit (Sun et al. 2021, arXiv:2107.04200)."""

    def __init__(self, env: Any, *, ppo: Clipping = Clipping(), **shared: Any) -> None:
        super().__init__(env, PPOUpdate(ppo), EarlyTermination(), **shared)


class TRPOEarlyTerminated(OnPolicy):
    """TRPO on episodes that end once they pass the limit (Sun et al. 2021, arXiv:2107.04200)."""

    # Little return depends on how the budget is paced, and the noise of a larger step hides it.
    def __init__(self, env: Any, *, trust_region: TrustRegion = TrustRegion(max_kl=0.01), **shared: Any) -> None:
        super().__init__(env, TRPOUpdate(trust_region), EarlyTermination(), **shared)
