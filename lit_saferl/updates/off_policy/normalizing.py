"""A replay learner that is fed raw observations, rewards and costs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_saferl.batches import Rollout, Transitions
from lit_saferl.nets.moments import Units, reciprocal_or_zero
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.updates.off_policy.learner import Learning, ReplayLearner, ReplayRule


class NormalizingLearner(ReplayLearner):
    """`weights` are the reward's, and `normalizer` is the one that the actor acts through."""

    def __init__(self, rule: ReplayRule, actor: SquashedActor, critics: QCritics, settings: Learning) -> None:
        super().__init__(rule, actor, critics, settings)
        rescaled = [settings.rescale_reward] + [settings.rescale_cost] * critics.costs
        self.units = Units(1 + critics.costs, settings.standardize or rescaled)

    def observe(self, rollout: Rollout, normalizer: Normalizer, weights: Sequence[float]) -> None:
        """Bring the normaliser and the critics' units up to date."""
        normalizer.update(rollout.observation.flatten(0, 1))
        streams = self._streams(torch.cat([rollout.reward, rollout.cost], -1), weights)
        self.rescale(self.units.update(streams.flatten(0, 1)))
        self.rule.prepare(self.units.scale[0])

    def ready(self, samples: Transitions, normalizer: Normalizer, weights: Sequence[float]) -> Transitions:
        """Raw samples as `learn` takes them."""
        like, first = normalizer.shift, len(weights) - 1
        return Transitions(
            normalizer.forward(samples.observation.to(like)),
            samples.action.to(like),
            self._streams(samples.terms.to(like), weights) * reciprocal_or_zero(self.units.scale).to(like),
            samples.discount[..., first : first + len(self.units.scale)].to(like),
            normalizer.forward(samples.next_observation.to(like)),
        )

    def _streams(self, terms: Tensor, weights: Sequence[float]) -> Tensor:
        """(..., rewards + costs) as the critics' streams: the weighted reward, then each cost that has a critic."""
        reward = (terms[..., : len(weights)] * terms.new_tensor(weights)).sum(-1, keepdim=True)
        return torch.cat([reward, terms[..., len(weights) :]], -1) if self.critics.costs else reward
