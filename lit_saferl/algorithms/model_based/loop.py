"""Learning off-policy with online planning (Sikchi et al. 2021, arXiv:2008.10066).

SAC learns from the planner's real steps. Its actor proposes plans, and its critic values the states where they end.
"""

from typing import Any

from lit_saferl.algorithms.model_based.base import ModelBased
from lit_saferl.constraints.horizon import Budgeting
from lit_saferl.nets.mlp import Network
from lit_saferl.planning.rules import ARC, SafeARC
from lit_saferl.updates.off_policy.learner import ACTOR, CRITIC, Learning
from lit_saferl.updates.off_policy.sac import Sac


class LOOP(ModelBased):
    """Planning by ARC, guided by SAC. `actor` proposes plans, and `critic` gives the terminal value."""

    def __init__(
        self,
        env: Any,
        *,
        arc: ARC = ARC(),
        actor: Network = ACTOR,
        critic: Network = CRITIC,
        learning: Learning = Learning(),
        sac: Sac = Sac(),
        **shared: Any,
    ) -> None:
        super().__init__(env, arc, None, **shared)
        self.add_guide(actor, critic, learning, sac)


class SafeLOOP(ModelBased):
    """Planning by SafeARC, guided by SAC. `actor` proposes plans, and `critic` gives the terminal value."""

    def __init__(
        self,
        env: Any,
        *,
        arc: SafeARC = SafeARC(),
        budgeting: Budgeting = Budgeting(),
        actor: Network = ACTOR,
        critic: Network = CRITIC,
        learning: Learning = Learning(),
        sac: Sac = Sac(),
        **shared: Any,
    ) -> None:
        super().__init__(env, arc, budgeting, **shared)
        self.add_guide(actor, critic, learning, sac)
