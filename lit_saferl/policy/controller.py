"""A policy at work in several environments."""

from typing import Any, Protocol

import torch
from torch import Tensor

from lit_saferl.batches import Inputs
from lit_saferl.nets.actor import Actor
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.spaces import ActionCodec, ObservationCodec


class Acting(Protocol):
    """What is needed of a `Policy`, which itself holds a controller."""

    actor: Actor
    budget: Budget | None
    normalizer: Normalizer
    observation_codec: ObservationCodec
    action_codec: ActionCodec
    action_repeat: int

    def features(self, observation: Tensor, budget: Tensor | None) -> Tensor: ...


class Controller:
    """Holds each environment's state within its episode: the memory, and the budget left.

    Training, evaluation and `predict` each have their own over one policy.
    """

    def __init__(self, policy: Acting, num_envs: int, seed: int) -> None:
        self.policy = policy
        self.generator = torch.Generator().manual_seed(seed)
        size, budget = policy.actor.state_size, policy.budget
        self.memory = torch.zeros(num_envs, size) if size else None
        self.budget = None if budget is None else budget.fresh().repeat(num_envs, 1)

    def act(self, observation: Tensor, mask: Tensor | None, deterministic: bool) -> Tensor:
        """Actions in the environment's own scale, for raw flat observations (envs, features)."""
        return self.policy.action_codec.to_env(self.decide(observation, mask, deterministic))

    def decide(self, observation: Tensor, mask: Tensor | None, deterministic: bool) -> Tensor:
        """Actions as the actor gives them, before clipping and scaling."""
        with torch.no_grad():  # Only here: the environment's own code may need gradients.
            features = self.policy.features(observation, self.budget)
            inputs = Inputs(
                features,
                memory=None if self.memory is None else self.memory.to(features),
                mask=None if mask is None else mask.to(features.device),
            )
            action, memory = self.policy.actor.decide(inputs, None if deterministic else self.generator)
        if memory is not None:  # An actor that only stands in, as during warm-up, leaves the memory alone.
            self.memory = memory
        return action

    def spend(self, cost: Tensor, length: Tensor) -> None:
        """Record the last decision's `cost` (envs, constraints) and `length` (envs,) in raw steps."""
        if self.budget is not None and self.policy.budget is not None:
            self.budget = self.policy.budget.spend(self.budget.to(cost.device), cost, length)

    def reset(self, ended: Tensor) -> None:
        """Forget the episodes that `ended`, (envs,) bool."""
        if self.memory is not None:
            self.memory = self.memory * ~ended[:, None].to(self.memory.device)
        if self.budget is not None and self.policy.budget is not None:
            self.budget = self.policy.budget.restart(self.budget.to(ended.device), ended)

    @property
    def intervened(self) -> Tensor | None:
        """(envs,) bool: where a shield overruled the last action. None without a shield."""
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self.generator.get_state(), "memory": self.memory, "budget": self.budget}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state["generator"])
        self.memory, self.budget = state["memory"], state["budget"]
