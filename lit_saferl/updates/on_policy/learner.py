"""One rollout's samples with the networks that learn from them: what an update rule works on."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.batches import Offer, Samples, map_tensors
from lit_saferl.functional.distributions import Distribution, parts
from lit_saferl.functional.losses import outside_bounds
from lit_saferl.nets.actor import DistributionActor
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.updates.on_policy.analytic_gradients import ActorGradients, Analytic, LossGradient, Regularization
from lit_saferl.updates.optimizer import FlatAdam
from lit_saferl.utils import distributed
from lit_saferl.utils.transfers import can_branch_on

Loss = Tensor | tuple[Tensor, dict[str, Tensor]]
"""A scalar, and optionally metrics by name, whose means over the minibatches are logged."""
ActorLoss = Callable[[Distribution, Tensor, Samples], Loss]
"""A loss from the policy's distribution on a minibatch, its ratio to the behaviour policy, and the minibatch."""
KL_ROWS = 1024
"""About so many rows are enough to tell when the passes should stop."""


@dataclass(frozen=True)
class Optimization(Settings):
    """The minibatch passes over each rollout. Under a trust region they train only the critics."""

    passes: int = setting(5, least=1, most=10_000)
    """The most passes over a rollout, which other libraries call epochs."""
    batch_size: int | None = setting(None, least=1, most=100_000_000)
    """Decisions in a minibatch. By default a quarter of the rollout, in at least 64 rows, and in at most 1,024
    unless there are hundreds of environments. A row is one decision, or all those that share a draw of noise."""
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
    overlap: bool = False
    """Collect the first half of each rollout while a second core makes the passes over the last, so with a policy that
    is one update old. It pays where the environments step outside Python: in MuJoCo, or in workers. It has no effect
    on a GPU, under `bf16-mixed`, with a `baseline`, or where evaluation steps training's own environments."""


@dataclass
class Learner:
    """Nothing in it waits for a CUDA device, so that a whole update can be replayed as one graph."""

    actor: DistributionActor
    critics: ValueCritics
    optimizer: FlatAdam
    samples: Samples
    orders: Tensor
    """(passes, sequences): the order in which each pass takes the sequences of `span` rows."""
    minibatches: int
    """In a pass."""
    target_kl: float | None = None
    analytic: Analytic = Analytic()  # noqa: RUF009 - A named tuple does not change.
    regularization: Regularization = Regularization()  # noqa: RUF009
    span: int = 1
    """How many consecutive rows a recurrent network replays together."""
    step_scale: float = 1.0
    """The share of its size that a trust region has. It is 0 while the actor is held."""
    revise: Callable[[Samples], Samples] | None = None
    """Estimates the advantages again before each further pass."""

    def descend(
        self, loss: ActorLoss | None, gradient: LossGradient | None = None, *, critics: bool = True
    ) -> dict[str, Tensor]:
        """Make the passes, stepping the actor on `loss` if there is one, and the critics if asked.

        Given the loss's `gradient` too, a plain network needs no autograd.
        """
        analytic = Analytic(self.analytic.actor if gradient else None, self.analytic.critics if critics else None)
        samples = self.samples
        if analytic.actor and analytic.critics and not self.revise:
            samples = analytic.actor.compacted(samples)
        rows, counted, statistics, skip = [], [], {}, None
        stopped = torch.zeros((), dtype=torch.bool, device=samples.weight.device)
        for index, order in enumerate(self.orders.unbind()):
            if index and self.revise:
                samples = self.revise(samples)
            for batch in self._minibatches(samples, order):
                rows.append(self._learn(batch, loss, gradient, critics, analytic, skip))
            counted.append(~stopped)
            if loss is not None and (self.target_kl is not None or index == len(self.orders) - 1):
                kl = self._sampled_kl(analytic.actor, samples) if analytic.actor else self.mean_kl()
                statistics = {"Train/KL": kl, "Train/StopIter": torch.stack(counted).sum()}
                stopped = stopped if self.target_kl is None else stopped | (kl > self.target_kl)
                if not can_branch_on(stopped):  # The remaining passes run, and change nothing.
                    skip = stopped.float()
                elif stopped:
                    break
        counted_rows = torch.stack(counted)[:, None].expand(-1, self.minibatches).flatten()
        return statistics | distributed.mean_metrics(rows, counted_rows)

    def _learn(
        self,
        batch: Samples,
        loss: ActorLoss | None,
        gradient: LossGradient | None,
        critics: bool,
        analytic: Analytic,
        skip: Tensor | None,
    ) -> dict[str, Tensor]:
        """Step the networks on one minibatch, and return its losses."""
        total, row = None, {}
        if loss is not None and not analytic.actor:
            policy = self.actor.forward(batch.inputs, self.span)
            row = self._actor_loss(loss, policy, (policy.log_prob(batch.action) - batch.log_prob).exp(), batch)
            total = row["Loss/Loss_pi"]
        if critics and not analytic.critics:
            row["critics"] = self._critic_losses(batch)
            total = row["critics"].sum() if total is None else total + row["critics"].sum()
        if total is not None and not total.requires_grad:  # A constant loss leaves the critics to learn alone.
            total = total.detach().requires_grad_()
        row = {name: value.detach() for name, value in row.items()}
        with torch.inference_mode():
            if analytic.critics:
                row["critics"] = analytic.critics(batch)
            if analytic.actor and loss and gradient:
                row |= self._actor_loss(loss, *analytic.actor(batch, gradient, self.regularization), batch)
        names = [name for name in self.optimizer.vectors if (loss is not None if name == "actor" else critics)]
        written = [name for name in names if (analytic.actor if name == "actor" else analytic.critics)]
        self.optimizer.step(total, names, written, skip)
        return row

    def _actor_loss(self, loss: ActorLoss, policy: Distribution, ratio: Tensor, batch: Samples) -> dict[str, Tensor]:
        found = loss(policy, ratio, batch)
        value, metrics = found if isinstance(found, tuple) else (found, {})
        return {**metrics, "Loss/Loss_pi": value + self.regularizer(policy)}

    def regularizer(self, policy: Distribution) -> Tensor | float:
        """What is added to any loss of the actor's."""
        (gaussian, categorical), weights = parts(policy), self.regularization
        total: Tensor | float = 0.0
        if gaussian is not None:
            total = -weights.entropy * gaussian.entropy().mean()
            if weights.bounds:
                total = total + weights.bounds * outside_bounds(gaussian.mean, gaussian.log_std.detach().exp())
        return total if categorical is None else total - weights.discrete_entropy * categorical.entropy().mean()

    def policy(self) -> Distribution:
        """The present policy on every sample."""
        with torch.no_grad():  # A copy, which does not follow later steps.
            return map_tensors(torch.clone, self.actor(self.samples.inputs, self.span))

    def mean_kl(self) -> Tensor:
        """KL(behaviour ‖ present policy), the same on every process so that all stop alike."""
        return distributed.average(self.samples.behaviour.kl(self.policy()).mean())

    def _sampled_kl(self, actor: ActorGradients, samples: Samples) -> Tensor:
        """As `mean_kl`, from evenly spaced rows of a large rollout."""
        rows = len(samples.weight)
        # With a common factor, it could meet only some of the environments, or only some of their steps.
        stride = next(each for each in itertools.count(rows // KL_ROWS or 1) if math.gcd(each, rows) == 1)
        some = map_tensors(lambda values: values[::stride], samples)
        return distributed.average(some.behaviour.kl(actor.policy(some)).mean().detach())

    def _critic_losses(self, batch: Samples) -> Tensor:
        values, _ = self.critics.forward(batch.inputs._replace(memory=batch.critic_memory), self.span)
        return ((values - batch.value_target).square() * batch.weight[:, None]).mean(0)

    def _minibatches(self, samples: Samples, order: Tensor) -> Iterable[Samples]:
        """Whole sequences, in minibatches of near-equal size."""
        if self.span > 1:
            order = (self.span * order[:, None] + torch.arange(self.span, device=order.device)).flatten()
        size, larger = divmod(len(order) // self.span, self.minibatches)
        sizes = [self.span * (size + (index < larger)) for index in range(self.minibatches)]
        return _split(map_tensors(lambda values: values.index_select(0, order), samples), sizes)


def shuffled(passes: int, sequences: int, generator: torch.Generator, device: torch.device) -> Tensor:
    """A `Learner`'s orders."""
    return torch.stack([torch.randperm(sequences, generator=generator, device=device) for _ in range(passes)])


def _split(batch: Any, sizes: list[int]) -> Iterable[Any]:
    """Nested named tuples of tensors, cut along their rows."""
    if isinstance(batch, Tensor):
        return batch.split_with_sizes(sizes)
    if not hasattr(batch, "_make"):
        return [batch] * len(sizes)
    return [batch._make(fields) for fields in zip(*(_split(field, sizes) for field in batch), strict=True)]


class UpdateRule(ABC):
    """Steps the networks on one rollout. It knows no Trainer and no logger, and keeps no state."""

    recurrent: ClassVar[bool] = True
    """Whether it can train a policy with memory."""
    several: ClassVar[bool] = True
    """Whether it is defined for more than one constraint."""
    capturable: ClassVar[bool] = False
    """Whether it never waits for the device, so that a CUDA graph can replay it."""
    by_limit: ClassVar[bool] = True
    """Whether it can train for a `limit_range`: it must then weigh cost only through `Offer.advantage`."""

    @abstractmethod
    def __call__(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        """Update, and return statistics by their metric names."""
