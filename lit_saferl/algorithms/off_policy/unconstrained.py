"""Baselines that maximise return alone, and only report against the limit."""

from typing import Any

from lit_saferl.algorithms.off_policy.base import OffPolicy
from lit_saferl.updates.off_policy.ddpg import Ddpg, DDPGRule
from lit_saferl.updates.off_policy.sac import Sac, SACRule
from lit_saferl.updates.off_policy.td3 import Td3, TD3Rule


class DDPG(OffPolicy):
    """The deep deterministic policy gradient (Lillicrap et al. 2016, arXiv:1509.02971)."""

    def __init__(self, env: Any, *, ddpg: Ddpg = Ddpg(), **shared: Any) -> None:
        super().__init__(env, DDPGRule(ddpg), None, **shared)


class TD3(OffPolicy):
    """Twin delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477)."""

    def __init__(self, env: Any, *, td3: Td3 = Td3(), **shared: Any) -> None:
        super().__init__(env, TD3Rule(td3), None, **shared)


class SAC(OffPolicy):
    """Soft actor-critic (Haarnoja et al. 2018, arXiv:1801.01290)."""

    def __init__(self, env: Any, *, sac: Sac = Sac(), **shared: Any) -> None:
        super().__init__(env, SACRule(sac), None, **shared)
