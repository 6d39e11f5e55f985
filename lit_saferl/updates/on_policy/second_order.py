"""What the trust-region updates share: natural gradients and the line search."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.batches import Offer, Samples, map_tensors
from lit_saferl.functional.distributions import Distribution, parts
from lit_saferl.functional.trust_region import Direction, conjugate_gradients
from lit_saferl.updates.on_policy.learner import Learner, UpdateRule
from lit_saferl.updates.optimizer import flatten
from lit_saferl.utils import distributed

FISHER_ROWS = 1024
DAMPING, DISCRETE_DAMPING = 0.1, 0.01
"""As a policy grows certain, a Gaussian's Fisher information rises, and a choice's falls to 0."""


@dataclass(frozen=True)
class TrustRegion(Settings):
    """The size of a natural-gradient step, and how it is found."""

    max_kl: float = setting(0.02, above=0)
    """The mean KL, summed over action dimensions, that one update may reach."""
    cg_iterations: int = setting(10, least=1, most=10_000)
    """The iterations of conjugate gradients."""
    damping: float | None = setting(None, least=0)
    """Added to the diagonal of the Fisher matrix. By default 0.1, or 0.01 if all actions are discrete; and in the usual
    actor, the weights of a one-hot or binary input get only a share of that: how often the input is 1."""
    fisher_stride: int | None = setting(None, least=1, most=100_000_000)
    """The Fisher matrix is measured on one state in this many. By default 4, or less where that would leave under
    1,024 states, and 1 where an input gets less damping. A step that is fitted to too few states changes the policy
    far more in the others."""
    search_steps: int = setting(15, least=1, most=10_000)
    """The most step sizes that the line search tries."""
    search_decay: float = setting(0.8, above=0, most=1)
    """Each try of the line search multiplies the step by this."""


class Region:
    """The neighbourhood of the present policy, in which the surrogates E[ρA] are linear and KL is quadratic.

    `advantages` is (rows, objectives). The first objective also gets the learner's regularizer.
    """

    def __init__(self, learner: Learner, settings: TrustRegion, advantages: Tensor) -> None:
        self.learner, self.settings, self.advantages = learner, settings, advantages
        self.max_kl = settings.max_kl * learner.step_scale
        self.vector = learner.optimizer.vectors["actor"]
        samples = learner.samples
        surrogates = self._surrogates(learner.actor(samples.inputs))
        self.before = distributed.average(surrogates.detach())
        self.gradients = [learner.optimizer.gradients(each, ["actor"], keep_graph=True)[0] for each in surrogates]
        if settings.damping is None:
            self._damping = DISCRETE_DAMPING if parts(samples.behaviour)[0] is None else DAMPING
            self._frequencies = _input_frequencies(learner)
        else:
            self._damping, self._frequencies = settings.damping, torch.ones_like(self.vector)
        longest = 1 if self._frequencies.min() < 1 else 4
        stride = settings.fisher_stride or min(max(len(samples.weight) // FISHER_ROWS, 1), longest)
        some: Samples = map_tensors(lambda values: values[::stride], samples)
        kl = some.behaviour.kl(learner.actor(some.inputs)).mean()
        parameters = learner.optimizer.parameters["actor"]
        self._kl_gradient = flatten(torch.autograd.grad(kl, parameters, create_graph=True, materialize_grads=True))

    def fisher_product(self, vector: Tensor) -> Tensor:
        [product] = self.learner.optimizer.gradients(self._kl_gradient @ vector, ["actor"], keep_graph=True)
        return product + self._damping * self._frequencies * vector

    def direction(self, objective: int) -> Direction:
        gradient, scale = self.gradients[objective], self._frequencies.rsqrt()

        def preconditioned(vector: Tensor) -> Tensor:
            return scale * self.fisher_product(scale * vector)

        natural = scale * conjugate_gradients(preconditioned, scale * gradient, self.settings.cg_iterations)
        return Direction(gradient, natural)

    def search(
        self,
        step: Tensor,
        accepts: Callable[[list[float]], bool],
        further: Callable[[list[float]], float] | None = None,
    ) -> dict[str, Tensor]:
        """Take the first shrinking of `step` that stays in the region and whose surrogate gains `accepts`.

        `further` gives, from those gains, a divergence that counts beside the KL.
        """
        start = self.vector.clone()
        for attempt in range(self.settings.search_steps):
            self.vector.copy_(start + self.settings.search_decay**attempt * step)
            policy = self.learner.policy()
            kl = self.learner.samples.behaviour.kl(policy).mean()
            measured = distributed.average(torch.cat([self._surrogates(policy), kl[None]]))
            gains = (measured[:-1] - self.before).tolist()
            room = self.max_kl - (further(gains) if further else 0.0)
            if measured.isfinite().all() and measured[-1] <= room and accepts(gains):
                return {"Misc/AcceptanceStep": torch.tensor(attempt + 1)}
        self.vector.copy_(start)
        return {"Misc/AcceptanceStep": torch.tensor(0)}

    def _surrogates(self, policy: Distribution) -> Tensor:
        samples = self.learner.samples
        ratio = (policy.log_prob(samples.action) - samples.log_prob).exp()
        means = (ratio[:, None] * self.advantages).mean(0)
        return torch.cat([means[:1] - self.learner.regularizer(policy), means[1:]])


def _input_frequencies(learner: Learner) -> Tensor:
    """(parameters,): for each weight of an input that is either 0 or 1, how often that is 1. Other weights get 1.

    The weights of one state in hundreds have a Fisher information as small as that share. Equal damping would swamp it,
    and leave a plain gradient step, which moves the biases and hardly tells the states apart.
    """
    found: dict[Tensor, Tensor] = {each: torch.ones_like(each) for each in learner.optimizer.parameters["actor"]}
    if (trunk := learner.actor._default_trunk) and trunk.encoder.selects_only:
        inputs, first = trunk.encoder.forward(learner.samples.inputs.features), trunk.mlp.linears[0].weight
        if first in found:
            ones, nonzero = distributed.average(torch.stack([inputs == 1, inputs != 0]).to(inputs).mean(1))
            found[first] *= torch.where((ones == nonzero) & (ones > 0), ones, 1.0)
    return flatten(list(found.values()))


class SecondOrderUpdate(UpdateRule):
    """One full-batch step for the actor, then minibatch passes for the critics."""

    recurrent = False

    def __init__(self, settings: TrustRegion) -> None:
        self.settings = settings

    @abstractmethod
    def step(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        """Move the actor."""

    def __call__(self, learner: Learner, offer: Offer) -> dict[str, Tensor]:
        # Conjugate gradients do not survive half precision.
        with torch.autocast(learner.samples.weight.device.type, enabled=False):
            statistics = self.step(learner, offer) if learner.step_scale else {}
        return {**statistics, "Train/KL": learner.mean_kl(), **learner.descend(None)}
