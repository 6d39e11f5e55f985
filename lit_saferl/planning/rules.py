"""How each planner prices a plan's cost, and weighs the plans. Scores and weights are (envs, plans)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.plans import relative, softmax_weights, top_weights


@dataclass(frozen=True)
class Rule(Settings, ABC):
    safe: ClassVar[bool] = False
    penalizes_uncertainty: ClassVar[bool] = False

    @property
    def guided_share(self) -> float:
        """The actor's plans, for each Gaussian one."""
        return 0.0

    def cost(self, steps: Tensor) -> Tensor:
        """(horizon, particles, envs, plans, constraints) as each plan's cost: by default, the mean over particles."""
        return steps.sum(0).mean(0)

    @abstractmethod
    def weights(self, returns: Tensor, feasible: Tensor, violation: Tensor) -> Tensor:
        """They sum to 1 over the plans. Without a budget, every plan is feasible."""


@dataclass(frozen=True)
class CEM(Rule):
    """The cross-entropy method: refit to the plans of highest return."""

    elites: int = setting(8, least=1)
    """How many plans the Gaussian is refitted to. With fewer feasible ones, a safe planner takes the cheapest."""

    def weights(self, returns: Tensor, feasible: Tensor, violation: Tensor) -> Tensor:
        count = min(self.elites, returns.shape[1])
        enough = feasible.sum(1, keepdim=True) >= count
        return top_weights(torch.where(enough, returns.masked_fill(~feasible, -torch.inf), -violation), count)


@dataclass(frozen=True)
class CCE(CEM):
    """The constrained cross-entropy method (Wen and Topcu 2018). A plan's cost is its mean over particles."""

    safe = True


@dataclass(frozen=True)
class RCE(CEM):
    """The robust cross-entropy method (Liu et al. 2020, arXiv:2010.07968). Each step costs its worst particle's."""

    safe = True

    def cost(self, steps: Tensor) -> Tensor:
        return steps.amax(1).sum(0)


@dataclass(frozen=True)
class CAP(CEM):
    """CCE with a penalty on the model's uncertainty (Ma et al. 2022, arXiv:2112.07701)."""

    safe = penalizes_uncertainty = True


@dataclass(frozen=True)
class ARC(Rule):
    """Actor-regularised control (Sikchi et al. 2021, arXiv:2008.10066): a softmax over all the plans."""

    actor_share: float = setting(0.1, least=0, most=1)
    """The actor adds this many plans for each Gaussian one."""
    temperature: float = setting(12.0, least=0)
    """A plan's weight is in proportion to exp(temperature × return), so higher is greedier."""
    relative: bool = True
    """Measure return and cost by the best plan's lead over the median one. The paper takes them as they are."""

    @property
    def guided_share(self) -> float:
        return self.actor_share

    def weights(self, returns: Tensor, feasible: Tensor, violation: Tensor) -> Tensor:
        return self._softmax(returns, self.temperature, feasible)

    def _softmax(self, scores: Tensor, temperature: float, among: Tensor) -> Tensor:
        return softmax_weights(relative(scores, among) if self.relative else scores, temperature, among)


@dataclass(frozen=True)
class SafeARC(ARC):
    """ARC over the feasible plans. A plan's cost is its worst particle's."""

    safe = True
    fewest_feasible: int = setting(4, least=1)
    """With fewer feasible plans than this, all are weighed by how cheap they are."""
    cost_temperature: float = setting(12.0, least=0)
    """Those weights are in proportion to exp(−cost_temperature × cost)."""

    def cost(self, steps: Tensor) -> Tensor:
        return steps.sum(0).amax(0)

    def weights(self, returns: Tensor, feasible: Tensor, violation: Tensor) -> Tensor:
        enough = feasible.sum(1, keepdim=True) >= min(self.fewest_feasible, returns.shape[1])
        cheapest = self._softmax(-violation, self.cost_temperature, torch.ones_like(feasible))
        return torch.where(enough, super().weights(returns, feasible, violation), cheapest)
