"""Offline baselines that only report against the limit."""

from typing import Any

from lit_saferl.algorithms.offline.base import Offline
from lit_saferl.nets.generative import Bcq, Vae
from lit_saferl.updates.offline.bcq import BCQRule
from lit_saferl.updates.offline.cloning import VaeCloning
from lit_saferl.updates.offline.crr import Crr, CRRRule


class VAEBC(Offline):
    """Behaviour cloning by a conditional variational autoencoder."""

    def __init__(self, env: Any = None, *, vae: Vae = Vae(), **shared: Any) -> None:
        super().__init__(env, VaeCloning(vae), None, **shared)


class BCQ(Offline):
    """Batch-constrained Q-learning (Fujimoto et al. 2019, arXiv:1812.02900)."""

    def __init__(self, env: Any = None, *, bcq: Bcq = Bcq(), **shared: Any) -> None:
        super().__init__(env, BCQRule(bcq), None, **shared)


class CRR(Offline):
    """Critic-regularised regression (Wang et al. 2020, arXiv:2006.15134)."""

    def __init__(self, env: Any = None, *, crr: Crr = Crr(), **shared: Any) -> None:
        super().__init__(env, CRRRule(crr), None, **shared)
