"""The update rules with a Lagrange multiplier, or with one under PID control (arXiv:2007.03964)."""

from typing import Any

from lit_saferl.algorithms.off_policy.base import OffPolicy
from lit_saferl.constraints.lagrange import Lagrange, LagrangeMultiplier
from lit_saferl.constraints.pid import PID, PIDMultiplier
from lit_saferl.updates.off_policy.cvpo import Cvpo, CVPORule
from lit_saferl.updates.off_policy.ddpg import Ddpg, DDPGRule
from lit_saferl.updates.off_policy.sac import Sac, SACRule
from lit_saferl.updates.off_policy.td3 import Td3, TD3Rule

# Without the guard, these learners swing between failing early and recovering. On a log scale the multiplier soon
# outweighs the reward altogether, and an actor that follows its critics then unlearns the task within a few episodes.
LAGRANGE = Lagrange(lr=0.03, damping=0.3, max=20.0, guard=4.0, rule="relative")
DAMPED = LAGRANGE.updated({"damping": 0.8})
"""CVPO's policy answers its multiplier slowly, so with less damping its cost still swings at the end."""
CONTROL = PID(kp=0.4, ki=0.03, max=20.0, guard=4.0, log_scale=False)


class DDPGLag(OffPolicy):
    """DDPG with a Lagrange multiplier."""

    def __init__(self, env: Any, *, ddpg: Ddpg = Ddpg(), lagrange: Lagrange = LAGRANGE, **shared: Any) -> None:
        super().__init__(env, DDPGRule(ddpg), LagrangeMultiplier(lagrange), **shared)


class TD3Lag(OffPolicy):
    """TD3 with a Lagrange multiplier."""

    def __init__(self, env: Any, *, td3: Td3 = Td3(), lagrange: Lagrange = LAGRANGE, **shared: Any) -> None:
        super().__init__(env, TD3Rule(td3), LagrangeMultiplier(lagrange), **shared)


class SACLag(OffPolicy):
    """SAC with a Lagrange multiplier."""

    def __init__(self, env: Any, *, sac: Sac = Sac(), lagrange: Lagrange = LAGRANGE, **shared: Any) -> None:
        super().__init__(env, SACRule(sac), LagrangeMultiplier(lagrange), **shared)


class DDPGPID(OffPolicy):
    """DDPG with a PID-controlled multiplier."""

    def __init__(self, env: Any, *, ddpg: Ddpg = Ddpg(), pid: PID = CONTROL, **shared: Any) -> None:
        super().__init__(env, DDPGRule(ddpg), PIDMultiplier(pid), **shared)


class TD3PID(OffPolicy):
    """TD3 with a PID-controlled multiplier."""

    def __init__(self, env: Any, *, td3: Td3 = Td3(), pid: PID = CONTROL, **shared: Any) -> None:
        super().__init__(env, TD3Rule(td3), PIDMultiplier(pid), **shared)


class SACPID(OffPolicy):
    """SAC with a PID-controlled multiplier."""

    def __init__(self, env: Any, *, sac: Sac = Sac(), pid: PID = CONTROL, **shared: Any) -> None:
        super().__init__(env, SACRule(sac), PIDMultiplier(pid), **shared)


class CVPO(OffPolicy):
    """Constrained variational policy optimisation (Liu et al. 2022, arXiv:2201.11927)."""

    def __init__(self, env: Any, *, cvpo: Cvpo = Cvpo(), lagrange: Lagrange = DAMPED, **shared: Any) -> None:
        super().__init__(env, CVPORule(cvpo), LagrangeMultiplier(lagrange), **shared)
