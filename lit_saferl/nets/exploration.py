"""How a Gaussian policy's noise changes over a run."""

import math
from dataclasses import dataclass

from torch import Tensor

from lit_saferl.settings import Settings, setting


@dataclass(frozen=True)
class Exploration(Settings):
    """The policy's randomness. Standard deviations are on the scale on which a Box runs from −1 to 1."""

    initial_std: float = setting(0.6, above=0)
    final_max_std: float | None = setting(0.1, above=0)
    """A ceiling on the learned standard deviation falls to this, so that training ends by measuring the cost
    of nearly the policy that is deployed, which takes the mean action. None sets no ceiling."""
    final_std: float | None = setting(None, above=0)
    """Anneal the standard deviation linearly to this over the run, instead of learning it."""
    entropy_bonus: float | None = setting(None, least=0)
    """The weight on the entropy, summed over the action's dimensions. By default 0.02 for discrete actions, else 0."""

    def entropy_weight(self, discrete: bool) -> float:
        """A discrete policy that has become certain has no gradient left, and would not follow its multiplier."""
        default = 0.02 if discrete else 0.0
        return default if self.entropy_bonus is None else self.entropy_bonus

    def schedule(self, log_std: Tensor, progress: float) -> None:
        """Change `log_std` in place, for a rollout at this share of the run."""
        if self.final_std is not None:
            log_std.data.fill_(math.log(self.initial_std + progress * (self.final_std - self.initial_std)))
        elif self.final_max_std is not None:
            # Out of the way for the first half, and low early enough for the constraint to settle after it.
            log_std.data.clamp_(max=math.log(self.final_max_std + 2.5 * self.initial_std * (1 - progress) ** 2))
