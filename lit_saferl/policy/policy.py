"""The policy: raw observations in, actions of the user's space out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_saferl.config.risk import Risk
from lit_saferl.config.settings import checked_numbers
from lit_saferl.errors import SettingError
from lit_saferl.nets.actor import Actor
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.policy.controller import Controller
from lit_saferl.policy.predict_inputs import flat_masks, flat_observations, info_entry, last_costs
from lit_saferl.seeding import derive_seed
from lit_saferl.spaces import ActionCodec, ObservationCodec


class Policy(nn.Module):
    """A trained policy with its normaliser and action scaling. It needs no environment.

    Call `reset` when an episode begins, then `predict` at every step, with one observation or a batch of them.
    """

    _steps: Tensor
    """(rows,): how far each episode of `predict` has come."""
    _unspent: Tensor
    """(rows, constraints): the cost since its last decision."""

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
        self.risk: Risk | None = None
        """Which limits are on bad episodes rather than on the mean. `evaluate` judges those by default."""
        self.largest_training_cost: tuple[float, ...] | None = None
        """For each constraint, the most that an episode cost in training. The verdict allows for such episodes."""
        self.max_episode_steps: int | None = None
        """The time limit in training, where one was known."""
        self.reset(seed=derive_seed(torch.initial_seed(), "predict"))

    @property
    def cost_limit(self) -> tuple[float, ...] | None:
        """One limit for each constraint. A policy that watches its spent cost follows it, as does a planner."""
        return self._cost_limit

    @cost_limit.setter
    def cost_limit(self, limit: float | Sequence[float] | None) -> None:
        limits = None if limit is None else checked_numbers("cost_limit", limit, least=0)
        if limits is not None and self.budget is not None:
            if len(limits) != (kept := self.budget.costs):
                raise SettingError(
                    f"cost_limit has {len(limits)} value(s), but the policy keeps {kept} budget(s). Give {kept}."
                )
            self.budget.set_limits(limits)
            if not self._steps.any():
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
        features = normalizer.forward(self.observation_codec.conform(observation).to(normalizer.shift))
        if budget is None or self.budget is None:
            return features
        return torch.cat([features, self.budget.features(budget).to(features)], -1)

    def acting_by(self, actor: Actor) -> "Policy":
        """A policy that observes as this one does, and leaves its decisions to `actor`."""
        other = Policy(
            self.observation_codec, self.action_codec, actor, action_repeat=self.action_repeat, budget=self.budget
        )
        other.normalizer = self.normalizer
        return other

    def reset(self, seed: int | None = None, ended: Any = None) -> None:
        """Begin an episode: forget the memory, the cost spent and any held action. `seed` reseeds sampling.

        After `predict` on a batch, `ended` flags the rows whose episodes have ended, and the others go on.
        """
        if ended is None:
            generator = self._controller.generator if seed is None else torch.Generator().manual_seed(seed)
            self._begin(1, generator)
            return
        flags = torch.as_tensor(ended).cpu().bool().flatten()
        if self._carries_state and self._steps.any():
            if len(flags) != len(self._steps):
                raise SettingError(f"ended has {len(flags)} flag(s), but predict was given {len(self._steps)} row(s).")
            self._controller.reset(flags)
            self._steps, self._unspent = self._steps * ~flags, self._unspent * ~flags[:, None]
        if seed is not None:
            self._controller.generator.manual_seed(seed)

    def _begin(self, rows: int, generator: torch.Generator) -> None:
        self._controller: Controller = Controller(self, rows, 0)
        self._controller.generator = generator
        self._steps = torch.zeros(rows, dtype=torch.int64)
        self._unspent = torch.zeros(rows, self.budget.costs if self.budget else 1)
        self._held = torch.empty(0)

    @property
    def _carries_state(self) -> bool:
        return bool(self.actor.state_size or self.budget is not None or self.action_repeat > 1)

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        info: Any = None,
        *,
        cost: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> Any:
        """The action for one raw observation, or the actions for a batch, both in Gymnasium's forms.

        `info` is the environment's latest. A masked policy reads `action_masks`, or else `info["action_masks"]`.
        One that watches its spent cost needs the last step's cost after its first step, as `cost` or `info["cost"]`.
        Each row of a batch is an episode of its own; see `reset`.
        """
        flat, batched = flat_observations(self.observation_codec, observation)
        rows = len(flat)
        if rows != len(self._steps):
            if self._carries_state and self._steps.any():
                raise SettingError(
                    f"This policy is in the middle of {len(self._steps)} episode(s), and predict was given {rows} "
                    "observation(s). Keep the batch's size, or call policy.reset() first."
                )
            self._begin(rows, self._controller.generator)
        masks = info_entry(info, "action_masks") if action_masks is None else action_masks
        mask = flat_masks(self.action_codec, masks, rows if batched else None, self.masked)
        mean = self.deterministic_by_default if deterministic is None else deterministic
        if self.budget is not None and self._steps.any():
            given = info_entry(info, "cost") if cost is None else cost
            self._unspent = self._unspent + last_costs(given, self._steps > 0, self.budget.costs)
        actions = self._act(flat, mask, mean) if self._carries_state else self._controller.act(flat, mask, mean)
        array, codec = actions.numpy(force=True).copy(), self.action_codec
        if batched:
            return codec.structure(array)
        return codec.one(array, 0) if array.ndim > 1 else array.item()

    def _act(self, observation: Tensor, mask: Tensor | None, deterministic: bool) -> Tensor:
        """Decide in the rows that are due to, and hold the action in the others."""
        controller, due = self._controller, self._steps % self.action_repeat == 0
        if due.any():
            memory, budget, spending = controller.memory, controller.budget, due & (self._steps > 0)
            controller.spend(self._unspent, torch.full_like(self._steps, self.action_repeat))
            controller.budget = _in_rows(spending, controller.budget, budget)
            self._unspent = self._unspent * ~due[:, None]
            actions = controller.act(observation, mask, deterministic)
            controller.memory, self._held = _in_rows(due, controller.memory, memory), _in_rows(due, actions, self._held)
        self._steps = self._steps + 1
        return self._held


def _in_rows(rows: Tensor, new: Any, old: Any) -> Any:
    """`new` in the flagged `rows`, and `old` in the others."""
    if new is None or rows.all():
        return new
    return torch.where(rows.view(-1, *[1] * (new.ndim - 1)).to(new.device), new, old.to(new))
