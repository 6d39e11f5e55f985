"""Learning off-policy with online planning (Sikchi et al. 2021, arXiv:2008.10066)."""

import dataclasses
from typing import Any

import torch

from lit_saferl.algorithms.model_based.base import ModelBased
from lit_saferl.batches import Block
from lit_saferl.constraints.horizon import Budgeting
from lit_saferl.envs.adapter import Adapter
from lit_saferl.nets.mlp import Network
from lit_saferl.planning.rules import ARC, SafeARC
from lit_saferl.policy import Policy
from lit_saferl.updates.off_policy.learner import ACTOR, CRITIC, Learning, Pressure
from lit_saferl.updates.off_policy.normalizing import NormalizingLearner
from lit_saferl.updates.off_policy.sac import Sac, SACRule


class LOOPBase(ModelBased):
    """SAC learns from the planner's real steps. Its actor proposes plans, and its critic values where they end."""

    learning: Learning

    def __init__(
        self,
        env: Any,
        update: ARC,
        constraint: Budgeting | None = None,
        *,
        actor: Network = ACTOR,
        critic: Network = CRITIC,
        learning: Learning = Learning(),
        sac: Sac = Sac(),
        **shared: Any,
    ) -> None:
        """Choose SAC's parts.

        Args:
            actor: The network that proposes plans.
            critic: The network of the terminal value.
        """
        super().__init__(env, update, constraint, **shared)
        self.learning, self.sac, search = learning, sac, self.design.search
        if search.gamma is None:
            search = dataclasses.replace(search, gamma=learning.gamma)
        self.design = dataclasses.replace(self.design, search=search, networks={"actor": actor, "critic": critic})

    def build(self, adapter: Adapter) -> Policy:
        policy = super().build(adapter)
        guide = policy.get_submodule("actor.guide")
        self.learner = NormalizingLearner(SACRule(self.sac), guide.actor, guide.critics, self.learning)  # type: ignore[arg-type]
        return policy

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.learner.optimizer(**self.design.networks)

    def _learn(self, block: Block) -> None:
        super()._learn(block)
        learner, guide = self.learner, self.actor.guide
        assert guide is not None
        learner.descent.scale_rates(1 - self.progress if self.learning.decay else 1.0)
        learner.observe(block.rollout, guide.normalizer, self.reward_weights)
        guide.reward_scale.copy_(learner.units.scale[0])
        if updates := len(block.samples.action):
            samples = learner.ready(block.samples, guide.normalizer, self.reward_weights)
            free = Pressure(*samples.action.new_zeros(3, 0))
            done, train_actor = self.schedule.updates - updates, self.steps >= self.schedule.actor_from
            self.record(learner.learn(samples, block.noise.to(samples.action), free, done, train_actor))
        self.record({**learner.rule.metrics(learner.units.scale[0]), "Train/Updates": self.schedule.updates})

    def on_train_end(self) -> None:
        super().on_train_end()
        self.learner.descent.release()


class LOOP(LOOPBase):
    """Planning by ARC, guided by SAC."""

    def __init__(self, env: Any, *, arc: ARC = ARC(), **shared: Any) -> None:
        super().__init__(env, arc, None, **shared)


class SafeLOOP(LOOPBase):
    """Planning by SafeARC, guided by SAC."""

    def __init__(
        self, env: Any, *, arc: SafeARC = SafeARC(), budgeting: Budgeting = Budgeting(), **shared: Any
    ) -> None:
        super().__init__(env, arc, budgeting, **shared)
