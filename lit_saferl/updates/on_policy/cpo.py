"""CPO (Achiam et al. 2017, arXiv:1705.10528) and its projected form, PCPO (Yang et al. 2020, arXiv:2010.03152)."""

import math

import torch
from torch import Tensor

from lit_saferl.batches import Offer
from lit_saferl.functional.trust_region import cpo_step, pcpo_step
from lit_saferl.updates.on_policy.learner import Learner
from lit_saferl.updates.on_policy.second_order import Region, SecondOrderUpdate


class CPOUpdate(SecondOrderUpdate):
    several = False

    def step(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        samples = learner.samples
        advantages = torch.cat([samples.reward_advantage[:, None], samples.cost_advantage], -1)
        region = Region(learner, self.settings, advantages)
        excess = -math.inf if offer.excess is None else float(offer.excess)
        return {"Loss/Loss_pi": -region.before[0], **self.solve(region, excess)}

    def solve(self, region: Region, excess: float) -> dict[str, Tensor]:
        step, case = cpo_step(region.direction(0), region.direction(1), excess, region.max_kl)
        # Recovering from a violation may cost reward.
        found = region.search(step, lambda gains: gains[1] <= max(-excess, 0) and (case < 2 or gains[0] >= 0))
        return {"Misc/OptimCase": torch.tensor(case), **found}


class PCPOUpdate(CPOUpdate):
    def solve(self, region: Region, excess: float) -> dict[str, Tensor]:
        step = pcpo_step(region.direction(0), region.direction(1), excess, region.max_kl)
        # A projection can land far outside the region. Starting the search at its edge saves a hundred tries.
        kl = float(step @ region.fisher_product(step)) / 2
        if kl > region.max_kl:
            step = step * math.sqrt(region.max_kl / kl)
        return region.search(step, lambda gains: gains[1] <= max(-excess, 0))
