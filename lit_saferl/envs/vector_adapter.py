"""The adapter over a vector environment, whose copies can only be stepped all together."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from lit_saferl.batches import Step
from lit_saferl.envs import faults, single
from lit_saferl.envs.adapter import Adapter
from lit_saferl.envs.batched_infos import Columns, as_columns, info_of, is_ragged, snapshot, take
from lit_saferl.envs.cost_function import CostFunction
from lit_saferl.envs.vector import Vector
from lit_saferl.envs.vector_reader import VectorReader
from lit_saferl.errors import EnvError


class VectorAdapter(Adapter):
    """Keeps its books in torch, on the simulator's device, so that tensors never pass through NumPy.

    A copy whose episode ended is reset before the next step, by `reset_mask` unless the environment did so
    itself. The false transition of next-step autoreset therefore never happens.
    """

    def __init__(self, vector: Vector, max_episode_steps: int | None, cost_fn: CostFunction | None) -> None:
        env = vector.env
        limit = vector.time_limit(max_episode_steps)
        super().__init__(int(env.num_envs), env.single_observation_space, env.single_action_space, limit, 1)
        self._vector, self._cost_fn = vector, cost_fn
        self._action_shape = (self.num_envs, *(env.single_action_space.shape or ()))
        self._probe()

    def _probe(self) -> None:
        observations, info = self._vector.reset(self._seeds(0))
        self.device = torch.as_tensor(self.observation_codec.flatten_batch(observations)).device
        self.masked = info.get("action_masks") is not None
        self._all = torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        with torch.inference_mode(False):
            self._elapsed = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        self._read = VectorReader(self.observation_codec, self.action_codec, self._elapsed)
        self._can_stagger = False
        self.reset(0)
        action = self._harmless_action()
        self._action_dtype = action.dtype
        step = self.step(action)
        self.num_rewards, self.num_costs = step.reward.shape[1], step.cost.shape[1]
        self._ever_ended = False
        self._can_stagger = self.num_envs > 1 and self._resets_single_copies()

    def _resets_single_copies(self) -> bool:
        """Whether there is evidence of it: an environment may ignore `reset_mask` and reset every copy."""
        first = torch.arange(self.num_envs, device=self.device) == 0
        try:
            observations, _ = self._vector.reset(only=first)
        except (TypeError, ValueError, AssertionError, NotImplementedError):
            return False
        changed = (self._read.observations(observations) != self.observation).any(dim=1)
        return self._vector.stock or changed.equal(first)

    def reset(self, seed: int | Sequence[int], stagger: bool = False) -> None:
        observations, info = self._vector.reset(self._seeds(seed))
        self._elapsed.zero_()
        self._limits = torch.tensor(self._first_limits(stagger and self._can_stagger), device=self.device)
        self.observation = self._read.observations(observations)
        self._read.check_finite(observation=self.observation)
        self.mask = self._read.masks(info, self._all) if self.masked else None
        self.ended = False
        self._last: tuple[Columns, Tensor | None] | None = None
        self._raw: list[Any] = [None] * self.num_envs
        self._remember(observations, self._all)

    def step(self, action: Tensor) -> Step:
        read = self._read
        action = action.to(self.device, self._action_dtype).reshape(self._action_shape)
        observations, raw_reward, *own_cost, terminated, truncated, info = self._vector.step(action)
        self._elapsed += 1
        terminated = read.flags("terminated", terminated)
        finished = terminated | read.flags("truncated", truncated)
        due = (self._elapsed >= self._limits) & ~finished
        any_finished, any_due = torch.stack((finished.any(), due.any())).tolist()
        if any_due and self.max_episode_steps is None:
            raise self._endless_episode()
        self.ended = any_finished or any_due
        done = finished | due

        # `restarted` are the copies that the environment has already reset, if there are any.
        last = self._last_observations(info) if any_finished else None
        restarted = None if last is None else finished
        self._last = snapshot(info) if self.ended else info, restarted
        final = self.observation = read.observations(observations)
        if last is not None:
            final = torch.where(finished[:, None], read.final_observations(last, finished), final)
        reward = read.numbers("reward", raw_reward)
        if self._cost_fn is not None:
            cost = self._computed_costs(action, observations, last, raw_reward, own_cost, terminated, finished)
        else:
            cost = read.numbers("cost", own_cost[0]) if own_cost else self._reported_costs(info, restarted)
            self.cost_source = single.FROM_STEP if own_cost else single.FROM_INFO
        read.check_finite(observation=final, reward=reward, cost=cost)

        pending = done if last is None else due
        if not self.masked and info.get("action_masks") is not None:
            raise faults.missing_mask("at the first reset")
        if self.ended:
            self._elapsed.masked_fill_(done, 0)
            self._ever_ended = True
            self._limits = self._limits.masked_fill(done if self.max_episode_steps else self._all, self._limit())
        if self.masked and not (self.ended and pending.all()):
            self.mask = read.masks(info, ~pending)
        if any_due or (any_finished and last is None):
            self._restart(pending)
        if self.ended:
            read.check_finite(observation=self.observation)
        length = torch.ones_like(self._elapsed)
        return Step(self.observation, final, reward, cost, terminated, done & ~terminated, length, self.mask)

    def _last_observations(self, info: Columns) -> Any:
        """The column of final observations, or None where the environment leaves resetting to the caller."""
        mode = self._vector.mode
        last = info.get("final_obs", info.get("final_observation"))
        if last is None and mode in (AutoresetMode.SAME_STEP, None):
            raise EnvError(
                'An episode ended with no info["final_obs"], so its last observation is lost. Put the '
                "observations from before the reset there; or, if the environment does not reset by itself, "
                'set metadata["autoreset_mode"] to AutoresetMode.DISABLED.'
            )
        return None if self._vector.stock and mode is not AutoresetMode.SAME_STEP else last

    def _reported_costs(self, info: Columns, restarted: Tensor | None) -> Tensor:
        if restarted is None:
            return self._read.costs(info)
        final_info = as_columns(info.get("final_info", {}), self.num_envs)
        if "cost" not in final_info and not self._vector.stock:
            return self._read.costs(info)
        # For these copies `info` is the reset's.
        last_costs = self._read.costs(final_info, restarted)
        if restarted.all():
            return last_costs
        return torch.where(restarted[:, None], last_costs, self._read.costs(info, ~restarted))

    def _computed_costs(
        self,
        action: Tensor,
        observations: Any,
        last: Any,
        rewards: Any,
        own_cost: Sequence[Any],
        terminated: Tensor,
        finished: Tensor,
    ) -> Tensor:
        assert self._cost_fn is not None
        self.cost_source = single.FROM_FUNCTION
        actions: Any = action if self._vector.takes_tensors else action.numpy(force=True)
        function = self._cost_fn.plain
        outcomes: Iterable[tuple[Any, ...]] = [()] * self.num_envs
        if function is None:
            # Not `_limits`: as with separate copies, `cost_fn` is not told where staggering cuts an episode short.
            truncated = (finished | (self._elapsed >= self._limit())) & ~terminated
            function, outcomes = self._cost_fn, zip(rewards, terminated.tolist(), truncated.tolist(), strict=True)
        costs = []
        for copy, (info, ended, outcome) in enumerate(zip(self.infos or (), finished.tolist(), outcomes, strict=True)):
            if ended and last is not None:
                successor = last[copy] if is_ragged(last) else take(last, copy)
            else:
                successor = take(observations, copy)
            info = {**info, "cost": own_cost[0][copy]} if own_cost else dict(info)
            costs.append(function(self._raw[copy], actions[copy], successor, info, *outcome))
        if any(cost is None for cost in costs):
            raise faults.no_cost_returned()
        self._remember(observations, self._all)
        return self._read.numbers("cost", costs)

    def _remember(self, observations: Any, rows: Tensor) -> None:
        """Keep the raw observations that `cost_fn` is given at the next step."""
        if self._cost_fn is not None:
            observations = snapshot(observations)
            for copy in rows.nonzero()[:, 0].tolist():
                self._raw[copy] = take(observations, copy)

    def _restart(self, rows: Tensor) -> None:
        everyone = bool(rows.all())
        try:
            observations, info = self._vector.reset(only=None if everyone else rows)
        except (TypeError, ValueError, AssertionError, NotImplementedError) as error:
            if everyone or self._can_stagger:
                raise
            raise _cannot_reset_some(f"it raised {error!r}") from error
        fresh = self._read.observations(observations)
        if not (everyone or self._vector.stock or fresh[~rows].equal(self.observation[~rows])):
            raise _cannot_reset_some("the other copies' observations changed too")
        self.observation = torch.where(rows[:, None], fresh, self.observation)
        if self.mask is not None:
            self.mask = torch.where(rows[:, None], self._read.masks(info, rows), self.mask)
        self._remember(observations, rows)

    @property
    def infos(self) -> Sequence[Mapping[str, Any]] | None:
        if self._last is None:
            return None
        columns, restarted = self._last
        infos = [info_of(columns, copy, self.num_envs) for copy in range(self.num_envs)]
        if restarted is None:
            return infos
        pairs = zip(infos, restarted.tolist(), strict=True)
        return [info.get("final_info", info) if ended else info for info, ended in pairs]


def _cannot_reset_some(reason: str) -> EnvError:
    return EnvError(
        "Some copies of the vector environment need a reset while others go on, but it does not honour "
        f'reset(options={{"reset_mask": ...}}): {reason}. Pass the class, factory or id of one copy as env; '
        'or call make_vec with vectorization_mode="sync", and with no NormalizeObservation, which policies '
        "do themselves; or, in your own batch, support that option or same-step autoreset."
    )
