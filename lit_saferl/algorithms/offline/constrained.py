"""Offline algorithms that keep the limit."""

from typing import Any

from torch import Tensor

from lit_saferl.algorithms.offline.base import Offline
from lit_saferl.constraints.horizon import Budgeting, HorizonBudget
from lit_saferl.constraints.lagrange import Lagrange, LagrangeMultiplier
from lit_saferl.errors import SettingError
from lit_saferl.nets.generative import Bcq
from lit_saferl.updates.offline.bcq import BCQRule
from lit_saferl.updates.offline.cloning import GaussianCloning
from lit_saferl.updates.offline.crr import Crr, CRRRule
from lit_saferl.updates.offline.dice import Dice, DiceRule

# The data holds the policy back, so the multiplier starts at even weights rather than waiting for an excess.
LAGRANGE = Lagrange(lr=0.03, initial=1.0, damping=0.05, max=20.0, rule="relative")


class BCSafe(Offline):
    """Behaviour cloning on the episodes that are within the limit."""

    _constrained = True

    def __init__(self, env: Any = None, **shared: Any) -> None:
        super().__init__(env, GaussianCloning(), None, **shared)

    def _usable_rows(self) -> Tensor:
        if (rows := self.training_data.rows_within_limit()) is None:
            raise SettingError("BCSafe has no episode within the limit to clone. Raise cost_limit, or try CCRR.")
        return rows


class BCQLag(Offline):
    """BCQ with a Lagrange multiplier."""

    def __init__(self, env: Any = None, *, bcq: Bcq = Bcq(), lagrange: Lagrange = LAGRANGE, **shared: Any) -> None:
        super().__init__(env, BCQRule(bcq), LagrangeMultiplier(lagrange), **shared)


class CCRR(Offline):
    """CRR with a Lagrange multiplier (the baseline in arXiv:2204.08957)."""

    def __init__(self, env: Any = None, *, crr: Crr = Crr(), lagrange: Lagrange = LAGRANGE, **shared: Any) -> None:
        super().__init__(env, CRRRule(crr), LagrangeMultiplier(lagrange), **shared)


class COptiDICE(Offline):
    """Constrained optimisation of the stationary distribution (Lee et al. 2022, arXiv:2204.08957)."""

    def __init__(self, env: Any = None, *, dice: Dice = Dice(), **shared: Any) -> None:
        correction = HorizonBudget(Budgeting(lr=dice.correction_lr), by_penalty=False)
        super().__init__(env, DiceRule(dice), correction, **shared)
