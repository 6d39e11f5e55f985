"""One rollout's samples with the networks that learn from them: what an update rule works on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor

from lit_saferl import distributed
from lit_saferl.batches import Offer, Samples, map_tensors
from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.distributions import Distribution, parts
from lit_saferl.functional.losses import outside_bounds
from lit_saferl.nets.actor import DistributionActor
from lit_saferl.nets.backprop import can_backprop
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.updates.on_policy.analytic_gradients import ActorGradients, ClippedSurrogate, CriticGradients
from lit_saferl.updates.optimizer import FlatAdam

Loss = Tensor | tuple[Tensor, dict[str, Tensor]]
"""A scalar, and optionally metrics by name, whose means over the minibatches are logged."""
ActorLoss = Callable[[Distribution, Tensor, Samples], Loss]
"""A loss from the policy's distribution on a minibatch, its ratio to the behaviour policy, and the minibatch."""
KL_ROWS = 4096
"""About so many rows are enough to tell when the passes should stop."""


@dataclass(frozen=True)
class Optimization(Settings):
    """The minibatch passes over each rollout. Under a trust region they train only the critics."""

    passes: int = setting(5, least=1, most=10_000)
    """The most passes over a rollout, which other libraries call epochs."""
    batch_size: int | None = setting(None, least=1, most=100_000_000)
    """Decisions in a minibatch. By default a quarter of the rollout, in from 64 to 1,024 rows. A row is one decision,
    or all those that share a draw of noise."""
    target_kl: float | None = setting(0.05, above=0)
    """Make no more passes once the mean KL from the behaviour policy is above this."""
    brake: bool = True
    """An adaptive learning rate: the actor's falls after an update that exceeds `target_kl`, and then recovers."""
    max_grad_norm: float | None = setting(1.0, above=0)
    """Clip each network's gradient to this norm."""
    decay: bool = True
    """Shrink learning rates, and any trust region, linearly to 0 over the run."""
    freeze_normalizer: float = setting(0.75, least=0, most=1)
    """Stop updating the observation statistics at this share of the run. Changing them also changes the policy, and
    the small learning rates at the end could not bring its cost back under the limit."""


class _Analytic(NamedTuple):
    """What works out the gradients that need no autograd."""

    actor: ActorGradients | None
    critics: CriticGradients | None

    def among(self, names: list[str]) -> list[str]:
        """Those of the named networks whose gradients it writes."""
        return [name for name in names if (self.actor if name == "actor" else self.critics)]


@dataclass
class Learner:
    actor: DistributionActor
    critics: ValueCritics
    optimizer: FlatAdam
    settings: Optimization
    samples: Samples
    generator: torch.Generator
    span: int = 1
    """How many consecutive rows a recurrent network replays together."""
    entropy_bonus: float = 0.0
    discrete_entropy_bonus: float | None = None
    """For the discrete heads, if it is another."""
    step_scale: float = 1.0
    """How far the run's decay has shrunk step sizes."""
    revise: Callable[[Samples], Samples] | None = None
    """Estimates the advantages again before each further pass."""
    std_rate: float = 1.0
    """The learning rate of a Gaussian's log standard deviation, over that of the actor's other weights."""
    bounds_penalty: float = 0.0
    """The weight on how far a Gaussian's mean is outside [−1, 1]."""

    def descend(self, loss: ActorLoss | None, *, critics: bool = True) -> dict[str, Tensor]:
        """Make the passes, stepping the actor on `loss` if there is one, and the critics if asked."""
        names = [name for name in self.optimizer.vectors if (loss is not None if name == "actor" else critics)]
        analytic = _Analytic(self._actor_gradients(loss), self._critic_gradients() if critics else None)
        samples, rows, statistics = self.samples, [], {}
        if analytic.actor and analytic.among(names) == names and not self.revise:
            samples = analytic.actor.compacted(samples)
        for done in range(1, self.settings.passes + 1):
            if done > 1 and self.revise:
                samples = self.revise(samples)
            rows += [self._learn(batch, loss, critics, analytic, names) for batch in self._minibatches(samples)]
            if loss is not None and (self.settings.target_kl is not None or done == self.settings.passes):
                kl = self._sampled_kl(analytic.actor, samples) if analytic.actor else self.mean_kl()
                statistics = {"Train/KL": kl, "Train/StopIter": torch.tensor(done)}
                if self.settings.target_kl is not None and kl > self.settings.target_kl:
                    break
        return statistics | distributed.mean_metrics(rows)

    def _learn(
        self, batch: Samples, loss: ActorLoss | None, critics: bool, analytic: _Analytic, names: list[str]
    ) -> dict[str, Tensor]:
        """Step the named networks on one minibatch, and return its losses."""
        total, row = (None, {}) if loss is None or analytic.actor else self.actor_loss(loss, batch)
        if critics and not analytic.critics:
            row["critics"] = errors = self._critic_losses(batch)
            total = errors.sum() if total is None else total + errors.sum()
        if total is not None and not total.requires_grad:  # A constant loss leaves the critics to learn alone.
            total = total.detach().requires_grad_()
        row = {name: value.detach() for name, value in row.items()} | self._write_gradients(analytic, batch)
        self._step(total, names, analytic.among(names))
        return row

    def _actor_gradients(self, loss: ActorLoss | None) -> ActorGradients | None:
        actor = cast(StochasticActor, self.actor)
        if not isinstance(loss, ClippedSurrogate) or actor._default_trunk is None:
            return None
        if not can_backprop(actor, actor.trunk, self.optimizer.parameters["actor"]):
            return None
        return ActorGradients(actor, self.optimizer, loss, self._entropy_bonuses, self.bounds_penalty)

    def _critic_gradients(self) -> CriticGradients | None:
        stepped = [group for name, group in self.optimizer.parameters.items() if name != "actor"]
        able = all(can_backprop(trunk, trunk, own) for trunk, own in zip(self.critics.trunks, stepped, strict=True))
        return CriticGradients(self.critics, self.optimizer) if able else None

    @torch.inference_mode()
    def _write_gradients(self, analytic: _Analytic, batch: Samples) -> dict[str, Tensor]:
        """Returns the losses."""
        row = {"critics": analytic.critics(batch)} if analytic.critics else {}
        if analytic.actor:
            loss, policy = analytic.actor(batch)
            row["Loss/Loss_pi"] = loss + self.regularizer(policy)
        return row

    def _step(self, loss: Tensor | None, names: list[str], written: list[str]) -> None:
        log_std = self.actor.log_std
        if log_std is None or self.std_rate == 1:
            self.optimizer.step(loss, names, written)
            return
        before = log_std.data.clone()
        self.optimizer.step(loss, names, written)
        log_std.data.lerp_(before, 1 - self.std_rate)

    @property
    def _entropy_bonuses(self) -> tuple[float, float]:
        discrete = self.entropy_bonus if self.discrete_entropy_bonus is None else self.discrete_entropy_bonus
        return self.entropy_bonus, discrete

    def actor_loss(self, loss: ActorLoss, batch: Samples) -> tuple[Tensor, dict[str, Tensor]]:
        policy = self.actor.forward(batch.inputs, self.span)
        found = loss(policy, (policy.log_prob(batch.action) - batch.log_prob).exp(), batch)
        value, metrics = found if isinstance(found, tuple) else (found, {})
        value = value + self.regularizer(policy)
        return value, {**metrics, "Loss/Loss_pi": value}

    def regularizer(self, policy: Distribution) -> Tensor | float:
        """What is added to any loss of the actor's."""
        gaussian, categorical = parts(policy)
        total: Tensor | float = 0.0
        for part, bonus in zip((gaussian, categorical), self._entropy_bonuses, strict=True):
            if part is not None and bonus:
                total = total - bonus * part.entropy().mean()
        if self.bounds_penalty and gaussian is not None:
            total = total + self.bounds_penalty * outside_bounds(gaussian.mean, gaussian.log_std.detach().exp())
        return total

    @torch.no_grad()
    def policy(self) -> Distribution:
        """The present policy on every sample."""
        return map_tensors(torch.clone, self.actor(self.samples.inputs, self.span))  # It must not follow later steps.

    def mean_kl(self) -> Tensor:
        """KL(behaviour ‖ present policy), the same on every process so that all branch alike."""
        return distributed.average(self.samples.behaviour.kl(self.policy()).mean())

    @torch.no_grad()
    def _sampled_kl(self, actor: ActorGradients, samples: Samples) -> Tensor:
        """As `mean_kl`, from evenly spaced rows of a large rollout."""
        stride = (len(samples.weight) // KL_ROWS) | 1  # Odd, since each copy usually has a power of two of steps.
        some = map_tensors(lambda values: values[::stride], samples)
        return distributed.average(some.behaviour.kl(actor.policy(some)).mean())

    def _critic_losses(self, batch: Samples) -> Tensor:
        values, _ = self.critics.forward(batch.inputs._replace(memory=batch.critic_memory), self.span)
        return ((values - batch.value_target).square() * batch.weight[:, None]).mean(0)

    def _minibatches(self, samples: Samples) -> Iterator[Samples]:
        """Shuffled whole sequences, in minibatches of near-equal size."""
        rows = len(samples.weight)
        starts = self.span * torch.randperm(rows // self.span, generator=self.generator)
        order = (starts[:, None] + torch.arange(self.span)).to(samples.weight.device)
        size = self.settings.batch_size or min(max(rows // 4, 64), 1024)
        count = min(max(1, round(rows / size)), len(starts))
        for sequences in order.tensor_split(count):
            yield _select(samples, sequences.flatten())


def _select(samples: Samples, rows: Tensor) -> Samples:
    return map_tensors(lambda values: values.index_select(0, rows), samples)


class UpdateRule(ABC):
    """Steps the networks on one rollout. It knows no Trainer and no logger, and keeps no state."""

    recurrent: ClassVar[bool] = True
    """Whether it can train a policy with memory."""
    several: ClassVar[bool] = True
    """Whether it is defined for more than one constraint."""
    by_limit: ClassVar[bool] = True
    """Whether it can train for a `limit_range`: it must then weigh cost only through `Offer.advantage`."""

    @abstractmethod
    def __call__(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        """Update, and return statistics by their metric names."""
