"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

from dataclasses import dataclass

from torch import Tensor

from lit_saferl.batches import Offer, Samples
from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.distributions import Distribution, log_prob_by_part
from lit_saferl.functional.losses import clipped_surrogate_loss
from lit_saferl.updates.on_policy.analytic_gradients import ClippedSurrogate
from lit_saferl.updates.on_policy.first_order import FirstOrderUpdate
from lit_saferl.updates.on_policy.learner import Learner


@dataclass(frozen=True)
class Clipping(Settings):
    """PPO's clipped surrogate."""

    clip: float = setting(0.2, above=0)
    """An action gains nothing from becoming more than this much likelier, or less likely, in one update."""


class PPOUpdate(FirstOrderUpdate):
    def __init__(self, settings: Clipping) -> None:
        self.clip = settings.clip

    def loss(self, policy: Distribution, ratio: Tensor, batch: Samples, offer: Offer) -> Tensor:
        return clipped_surrogate_loss(ratio, offer.advantage(batch), self.clip)

    def __call__(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        if (owners := learner.actor.owners) is None:
            own = getattr(self.loss, "__func__", None) is _CLIPPED
            return learner.descend(ClippedSurrogate(offer, self.clip)) if own else super().__call__(learner, offer)

        def each_agents_own(policy: Distribution, ratio: Tensor, batch: Samples) -> Tensor:
            """A team's joint ratio would be clipped whenever any agent had moved far, and so stop them all."""
            change = log_prob_by_part(policy, batch.action) - log_prob_by_part(batch.behaviour, batch.action)
            return len(owners) * self.loss(policy, (owners.to(change) @ change.T).exp(), batch, offer)

        return learner.descend(each_agents_own)


_CLIPPED = PPOUpdate.loss
"""Any other loss, such as a subclass's, needs autograd."""
