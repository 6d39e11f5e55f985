"""Planning by the cross-entropy method and its constrained forms, with no actor or critic."""

from typing import Any

from lit_saferl.algorithms.model_based.base import ModelBased
from lit_saferl.constraints.horizon import Budgeting
from lit_saferl.planning.rules import CAP, CCE, CEM, RCE


class PETS(ModelBased):
    """Probabilistic ensembles with trajectory sampling (Chua et al. 2018, arXiv:1805.12114)."""

    def __init__(self, env: Any, *, cem: CEM = CEM(), **shared: Any) -> None:
        super().__init__(env, cem, None, **shared)


class CCEPETS(ModelBased):
    """PETS with the constrained cross-entropy method (Wen and Topcu 2018)."""

    def __init__(self, env: Any, *, cem: CCE = CCE(), budgeting: Budgeting = Budgeting(), **shared: Any) -> None:
        super().__init__(env, cem, budgeting, **shared)


class RCEPETS(ModelBased):
    """PETS with the robust cross-entropy method (Liu et al. 2020, arXiv:2010.07968)."""

    def __init__(self, env: Any, *, cem: RCE = RCE(), budgeting: Budgeting = Budgeting(), **shared: Any) -> None:
        super().__init__(env, cem, budgeting, **shared)


class CAPPETS(ModelBased):
    """CCEPETS with an adaptive penalty on uncertainty (Ma et al. 2022, arXiv:2112.07701)."""

    def __init__(self, env: Any, *, cem: CAP = CAP(), budgeting: Budgeting = Budgeting(), **shared: Any) -> None:
        super().__init__(env, cem, budgeting, **shared)
