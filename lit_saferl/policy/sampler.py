"""The usual on-policy actor's decisions for one rollout, in as few tensor operations as they can take.

A simulator's step leaves the processor's caches cold, and an operation then costs far more than its arithmetic.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from lit_saferl.nets.backprop import is_plain
from lit_saferl.nets.mlp import one_hot_indices
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import Trunk
from lit_saferl.policy.policy import Policy


def has_sampler(policy: Policy) -> bool:
    """Whether it is a plain network on the CPU, with a Gaussian or a single discrete head."""
    actor = cast(StochasticActor, policy.actor)
    if actor._default_trunk is None or not is_plain(actor._default_trunk) or not policy.normalizer.shift.is_cpu:
        return False
    usual = getattr(policy.features, "__func__", None) is Policy.features and type(policy.normalizer) is Normalizer
    return usual and policy.budget is None and len(actor.choices) + (actor.log_std is not None) == 1


class Sampler:
    """Samples as `Controller.decide` does, for so many `decisions`. Each draw of noise lasts for `hold` of them."""

    def __init__(self, policy: Policy, envs: int, decisions: int, hold: int, generator: torch.Generator) -> None:
        actor, normalizer = cast(StochasticActor, policy.actor), policy.normalizer
        assert isinstance(actor.trunk, Trunk)
        self._conform, self._encoder = policy.observation_codec.conform, actor.trunk.encoder
        self._activation, self._discrete, self._hold = actor.trunk.mlp.activation, bool(actor.choices), hold
        self._like = like = normalizer.shift
        statistics = normalizer.shift, normalizer.scale, -normalizer.bound, normalizer.bound
        self._statistics = None if normalizer.changes_nothing else statistics
        layers = [(layer.bias.detach(), layer.weight.detach().T.contiguous()) for layer in actor.trunk.mlp.linears]
        *self._hidden, (bias, self._output) = layers
        # One draw after another, which gives the numbers that the controller would get.
        draw = torch.rand if actor.log_std is None else torch.randn
        noise = torch.stack([draw(envs, len(bias), generator=generator) for _ in range(0, decisions, hold)])
        if actor.log_std is None:  # The Gumbel-max trick, which needs no softmax.
            noise = noise.clamp_(min=1e-20).log_().neg_().log_().neg_().to(like)
        else:
            noise = noise.to(like).mul_(actor.log_std.detach().exp())
        self._noise = noise.add_(bias).unbind()
        self._table: Tensor | None = None
        """The outputs for every state of a Discrete observation, if there are fewer states than rows to act on."""
        if actor.trunk.mlp.one_hot and self._encoder.size < envs * decisions:
            (bias, weight), *others = self._hidden
            self._table = self._through(others, self._activation(weight + bias)) @ self._output

    def _through(self, layers: Sequence[tuple[Tensor, Tensor]], values: Tensor) -> Tensor:
        for bias, weight in layers:
            values = self._activation(torch.addmm(bias, values, weight))
        return values

    def decide(self, index: int, observation: Tensor, mask: Tensor | None) -> Tensor:
        """The rollout's decision number `index`."""
        values, like = self._conform(observation), self._like
        if values.dtype != like.dtype or not values.is_cpu:
            values = values.to(like)
        if self._statistics:
            shift, scale, low, high = self._statistics
            values = values.sub(shift).mul_(scale).clamp_(low, high)
        values, noise = self._encoder.forward(values), self._noise[index // self._hold]
        if self._table is None:
            values = torch.addmm(noise, self._through(self._hidden, values), self._output)
        else:
            values = self._table.index_select(0, one_hot_indices(values)).add_(noise)
        if not self._discrete:
            return values
        return (values if mask is None else values.where(mask.cpu(), -math.inf)).argmax(1, keepdim=True)
