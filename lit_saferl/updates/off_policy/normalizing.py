"""A replay learner that is fed raw observations, rewards and costs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_saferl.discovery.novelty import Novelty
from lit_saferl.functional.batches import Block, Offer, Rollout, Transitions, map_tensors
from lit_saferl.functional.bellman import weighted_terms
from lit_saferl.functional.choices import one_hot
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.moments import Units, reciprocal_or_zero
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.updates.off_policy.learner import CostFeedback, Learning, ReplayLearner
from lit_saferl.updates.off_policy.rule import OffPolicyRule
from lit_saferl.utils.capture import Captured
from lit_saferl.utils.precision import tensor_cores
from lit_saferl.utils.transfers import to_device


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
        self.updates = Captured(self._learn_raw, enabled=False)

    def capture(self, enabled: bool) -> None:
        """Call it after `make_optimizer`, which moves the weights. Compiled losses have graphs of their own."""
        self.updates = Captured(self._learn_raw, enabled and not self.settings.compile)

    @property
    def gradient_sizes(self) -> Tensor:
        """The usual size of each signal's gradient in the action, in the signal's own units; (1 + costs,)."""
        return self.squared_slopes.to(self.units.scale).sqrt() * self.units.scale

    def observe(
        self, rollout: Rollout, normalizer: Normalizer | None, weights: Sequence[float], progress: float
    ) -> None:
        """Bring any normaliser, and the critics' units, up to date."""
        if normalizer is not None and progress <= self.settings.freeze_normalizer:
            normalizer.update(rollout.observation.flatten(0, 1))
        signals = self._signals(torch.cat([rollout.reward, rollout.cost], -1), to_device(weights, rollout.reward))
        self.rescale(self.units.update(signals.flatten(0, 1)))
        self.rule.prepare(self.units.scale[0])

    def learn_block(
        self,
        block: Block,
        normalizer: Normalizer,
        weights: Sequence[float],
        offer: Offer,
        feedback: CostFeedback | None,
        *,
        polyak: float,
        total: int,
        train_actor: bool,
        novelty: Novelty | None = None,
        novelty_weight: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Learn from raw samples, which bring the run's updates to `total`. The host's numbers are in raw units too.

        With a `novelty_weight`, each sample's reward gains that times its relative novelty. The bonus is centred, since
        a rising level of all values would drown the differences between them.
        """
        metrics, like = {}, normalizer.shift
        if updates := len(block.samples.action):
            given = [map_tensors(lambda values: to_device(values, like), each) for each in (offer, feedback)]
            numbers = to_device(weights, like), to_device(polyak, like)
            done = (total - updates) % self.rule.policy_delay
            others = done, train_actor, novelty, novelty_weight
            with tensor_cores(like.is_cuda):
                metrics = self.updates(block.samples, block.noise, normalizer, *given, *numbers, *others)
        return metrics | self.rule.metrics(self.units.scale[0].to(like)) | {"Train/Updates": torch.tensor(total)}

    def _learn_raw(
        self,
        samples: Transitions,
        noise: Tensor,
        normalizer: Normalizer,
        offer: Offer,
        feedback: CostFeedback | None,
        weights: Tensor,
        polyak: Tensor,
        done: int,
        train_actor: bool,
        novelty: Novelty | None,
        novelty_weight: Tensor | None,
    ) -> dict[str, Tensor]:
        """All of a block's updates, as a function of tensors."""
        like, scale = normalizer.shift, self.units.scale.to(normalizer.shift)
        if feedback is not None:
            exchange = (
                None if feedback.exchange is None else feedback.exchange * scale[1:] * reciprocal_or_zero(scale[0])
            )
            self.feedback = feedback._replace(gain=feedback.gain * scale[1:], exchange=exchange)
        samples = self._preprocess(samples, normalizer, weights)
        if novelty is not None and novelty_weight is not None:
            bonus = novelty.bonus(samples.next_observation)
            samples.terms[..., 0] += novelty_weight * (bonus / bonus.mean() - 1)
        return self.learn(samples, noise.to(like), offer, done, polyak, train_actor)

    def _preprocess(self, samples: Transitions, normalizer: Normalizer, weights: Tensor) -> Transitions:
        like, first = normalizer.shift, len(weights) - 1
        return Transitions(
            self._features(samples.observation.to(like), normalizer),
            one_hot(self.actor.within_range(samples.action.to(like)), self.critics.choices),
            self._signals(samples.terms.to(like), weights) * reciprocal_or_zero(self.units.scale).to(like),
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

    def _signals(self, terms: Tensor, weights: Tensor) -> Tensor:
        """(..., rewards + costs) as the critics' signals: the weighted reward, then each cost that has a critic."""
        return weighted_terms(terms, weights)[..., : 1 + self.critics.costs]
