"""A replay learner that is fed raw observations, rewards and costs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_saferl.batches import Block, Offer, Rollout, Transitions
from lit_saferl.functional.bellman import weighted_terms
from lit_saferl.functional.choices import one_hot
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.moments import Units, reciprocal_or_zero
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.updates.off_policy.learner import Learning, ReplayLearner
from lit_saferl.updates.off_policy.rule import OffPolicyRule


class NormalizingLearner(ReplayLearner):
    """`weights` are the reward's, and `normalizer` is the one that the actor acts through."""

    def __init__(
        self,
        rule: OffPolicyRule,
        actor: SquashedActor,
        critics: QCritics,
        settings: Learning,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(rule, actor, critics, settings)
        vars(self)["budget"] = budget  # The policy owns it.
        self.budget: Budget | None
        rescaled = [settings.rescale_reward] + [settings.rescale_cost] * critics.costs
        self.units = Units(1 + critics.costs, settings.standardize or rescaled)

    def observe(self, rollout: Rollout, normalizer: Normalizer, weights: Sequence[float], progress: float) -> None:
        """Bring the normaliser and the critics' units up to date."""
        if progress <= self.settings.freeze_normalizer:
            normalizer.update(rollout.observation.flatten(0, 1))
        streams = self._streams(torch.cat([rollout.reward, rollout.cost], -1), weights)
        self.rescale(self.units.update(streams.flatten(0, 1)))
        self.rule.prepare(self.units.scale[0])

    def learn_block(
        self, block: Block, normalizer: Normalizer, weights: Sequence[float], offer: Offer, total: int, actor: bool
    ) -> dict[str, Tensor]:
        """Learn from raw samples, which bring the run's updates to `total`. The `actor` may be left as it is."""
        metrics = {}
        if updates := len(block.samples.action):
            samples = self._preprocess(block.samples, normalizer, weights)
            metrics = self.learn(samples, block.noise.to(samples.action), offer, total - updates, actor)
        return metrics | self.rule.metrics(self.units.scale[0]) | {"Train/Updates": torch.tensor(total)}

    def _preprocess(self, samples: Transitions, normalizer: Normalizer, weights: Sequence[float]) -> Transitions:
        like, first = normalizer.shift, len(weights) - 1
        return Transitions(
            self._features(samples.observation.to(like), normalizer),
            one_hot(samples.action.to(like), self.critics.choices),
            self._streams(samples.terms.to(like), weights) * reciprocal_or_zero(self.units.scale).to(like),
            samples.discount[..., first : first + len(self.units.scale)].to(like),
            self._features(samples.next_observation.to(like), normalizer),
        )

    def _features(self, rows: Tensor, normalizer: Normalizer) -> Tensor:
        """From a replay's rows. Any mask after the observation is left as it is."""
        size, budget = len(normalizer.shift), self.budget
        features = normalizer.forward(rows[..., :size])
        if budget is None:
            return features if rows.shape[-1] == size else torch.cat([features, rows[..., size:]], -1)
        mask, state = rows[..., size:].tensor_split([-budget.costs - 1], -1)
        return torch.cat([features, mask, budget.features(state)], -1)

    def _streams(self, terms: Tensor, weights: Sequence[float]) -> Tensor:
        """(..., rewards + costs) as the critics' streams: the weighted reward, then each cost that has a critic."""
        return weighted_terms(terms, weights)[..., : 1 + self.critics.costs]
