"""The policy: raw observations in, actions of the user's space out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_saferl.config.settings import checked_numbers
from lit_saferl.errors import EnvError, SettingError
from lit_saferl.nets.actor import Actor
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.policy.controller import Controller
from lit_saferl.seeding import derive_seed
from lit_saferl.spaces import ActionCodec, ObservationCodec


class Policy(nn.Module):
    """A trained policy with its normaliser and action scaling. It needs no environment.

    Call `reset` when an episode begins, then `predict` at every step.
    """

    def __init__(
        self,
        observation_codec: ObservationCodec,
        action_codec: ActionCodec,
        actor: Actor,
        *,
        normalize: bool = True,
        masked: bool = False,
        action_repeat: int = 1,
        budget: Budget | None = None,
    ) -> None:
        super().__init__()
        self.observation_codec, self.action_codec = observation_codec, action_codec
        self.normalizer = Normalizer(observation_codec, normalize)
        self.actor, self.budget = actor, budget
        self.masked, self.action_repeat = masked, action_repeat
        self._cost_limit: tuple[float, ...] | None = None
        self._reward_weights: tuple[float, ...] = (1.0,)
        self.largest_training_cost: tuple[float, ...] | None = None
        """For each constraint, the most that an episode cost in training. The verdict allows for such episodes."""
        self.max_episode_steps: int | None = None
        """The time limit in training, where one was known."""
        self.reset(seed=derive_seed(torch.initial_seed(), "predict"))

    @property
    def cost_limit(self) -> tuple[float, ...] | None:
        """One limit for each constraint. The budget of a Saute policy or of a planner follows it."""
        return self._cost_limit

    @cost_limit.setter
    def cost_limit(self, limit: float | Sequence[float] | None) -> None:
        limits = None if limit is None else checked_numbers("cost_limit", limit, least=0)
        if limits is not None and self.budget is not None:
            if len(limits) != 1:
                raise SettingError(f"cost_limit has {len(limits)} value(s), but the policy keeps 1 budget. Give one.")
            self.budget.set_limit(limits[0])
            if self._steps == 0:
                self.reset()
        self.actor.set_cost_limit(limits, self._cost_limit)
        self._cost_limit = limits

    @property
    def reward_weights(self) -> tuple[float, ...]:
        """One weight for each component of the reward. A planner searches by them."""
        return self._reward_weights

    @reward_weights.setter
    def reward_weights(self, weights: Sequence[float]) -> None:
        checked = checked_numbers("reward_weights", weights)
        self.actor.set_reward_weights(checked)
        self._reward_weights = checked

    @property
    def deterministic_by_default(self) -> bool:
        """Box policies take the mean. Discrete ones sample, since a constrained optimum is often random, and a
        planner searches at random, as it did when its cost was measured. A clone samples as its data did.
        """
        return not (self.action_codec.choices or self.actor.samples_by_default)

    def features(self, observation: Tensor, budget: Tensor | None) -> Tensor:
        """What the networks read, from raw flat observations (..., features) and the budget's state."""
        normalizer = self.normalizer
        features = normalizer.forward(observation.to(normalizer.shift))
        if budget is None or self.budget is None:
            return features
        return torch.cat([features, self.budget.features(budget).to(features)], -1)

    def acting_by(self, actor: Actor) -> "Policy":
        """A policy that observes as this one does, and leaves its decisions to `actor`."""
        other = Policy(self.observation_codec, self.action_codec, actor, action_repeat=self.action_repeat)
        other.normalizer = self.normalizer
        return other

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode: forget the memory, the cost spent and any held action. `seed` reseeds sampling."""
        if seed is None:
            self._controller.reset(torch.ones(1, dtype=torch.bool))
        else:
            self._controller: Controller = Controller(self, 1, seed)
        self._steps = 0
        self._unspent = 0.0
        self._held = torch.empty(0)

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        info: Mapping[str, Any] | None = None,
        *,
        cost: float | None = None,
        deterministic: bool | None = None,
    ) -> Any:
        """The action for one raw observation.

        `info` is the environment's latest. A masked policy reads `info["action_masks"]`. A policy with a
        budget needs the last step's cost after its first step, as `cost` or `info["cost"]`.
        """
        info = info or {}
        flat = torch.tensor(self.observation_codec.flatten(observation, actor_only=True))[None].float()
        if not flat.isfinite().all():
            raise EnvError("The observation given to predict is not finite. Check the sensor that it came from.")
        mask = self._mask(info)
        if self.budget is not None and self._steps:
            self._unspent += self._last_cost(info, cost)
        if self._steps % self.action_repeat == 0:
            if self._steps:
                self._controller.spend(torch.tensor([[self._unspent]]), torch.tensor([self.action_repeat]))
                self._unspent = 0.0
            mean = self.deterministic_by_default if deterministic is None else deterministic
            self._held = self._controller.act(flat, mask, mean)
        self._steps += 1
        return self._held.cpu().numpy().copy()[0] if self._held.ndim > 1 else self._held.item()

    def _mask(self, info: Mapping[str, Any]) -> Tensor | None:
        if self.action_codec.choices and "action_masks" in info:
            return torch.tensor(self.action_codec.flatten_mask(info["action_masks"]))[None]
        if self.masked:
            raise EnvError(
                "This policy was trained with action masks. Pass the environment's latest info, "
                'which holds "action_masks": policy.predict(observation, info).'
            )
        return None

    @staticmethod
    def _last_cost(info: Mapping[str, Any], cost: float | None) -> float:
        given = np.asarray(info.get("cost", np.nan) if cost is None else cost, dtype=float)
        if given.size != 1 or not np.isfinite(given).all():
            raise EnvError(
                "This policy tracks its cost budget, so it needs the last step's cost as one finite number: "
                "policy.predict(observation, info) or predict(observation, cost=cost). "
                "If a new episode began, call policy.reset() first."
            )
        return given.item()
