"""Baselines that maximise return alone, and only report against the limit."""

from typing import Any

from lit_saferl.algorithms.on_policy.base import OnPolicy
from lit_saferl.updates.on_policy.first_order import PolicyGradientUpdate
from lit_saferl.updates.on_policy.ppo import Clipping, PPOUpdate
from lit_saferl.updates.on_policy.second_order import TrustRegion
from lit_saferl.updates.on_policy.trpo import NaturalUpdate, TRPOUpdate


class PolicyGradient(OnPolicy):
    """The policy gradient with importance ratios (Sutton et al. 1999)."""

    def __init__(self, env: Any, **shared: Any) -> None:
        super().__init__(env, PolicyGradientUpdate(), None, **shared)


class PPO(OnPolicy):
    """Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

    def __init__(self, env: Any, *, ppo: Clipping = Clipping(), **shared: Any) -> None:
        super().__init__(env, PPOUpdate(ppo), None, **shared)


class NaturalPG(OnPolicy):
    """The natural policy gradient, with no line search (Kakade 2001)."""

    def __init__(self, env: Any, *, trust_region: TrustRegion = TrustRegion(), **shared: Any) -> None:
        super().__init__(env, NaturalUpdate(trust_region), None, **shared)


class TRPO(OnPolicy):
    """Trust region policy optimisation (Schulman et al. 2015, arXiv:1502.05477)."""

    def __init__(self, env: Any, *, trust_region: TrustRegion = TrustRegion(), **shared: Any) -> None:
        super().__init__(env, TRPOUpdate(trust_region), None, **shared)
