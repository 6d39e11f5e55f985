"""First-order constrained optimisation in policy space (Zhang et al. 2020, arXiv:2002.06506)."""

from dataclasses import dataclass

from torch import Tensor

from lit_saferl.batches import Offer, Samples
from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.distributions import Distribution
from lit_saferl.functional.losses import focops_loss
from lit_saferl.updates.on_policy.first_order import FirstOrderUpdate


@dataclass(frozen=True)
class Focops(Settings):
    """How far FOCOPS moves the policy at each state."""

    temperature: float = setting(0.15, above=0)
    """The paper's λ: higher keeps the new policy nearer the old."""
    max_kl: float = setting(0.05, above=0)
    """A state drops out of the loss once its own KL is above this."""


class FOCOPSUpdate(FirstOrderUpdate):
    def __init__(self, settings: Focops) -> None:
        self.settings = settings

    def loss(self, policy: Distribution, ratio: Tensor, batch: Samples, offer: Offer) -> Tensor:
        kl = policy.kl(batch.behaviour)
        return focops_loss(ratio, offer.advantage(batch), kl, self.settings.temperature, self.settings.max_kl)
