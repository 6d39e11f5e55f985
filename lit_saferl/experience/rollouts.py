"""On-policy rollouts as a dataset."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from lit_saferl import distributed
from lit_saferl.batches import Inputs, Rollout, Step
from lit_saferl.config.settings import Settings, setting
from lit_saferl.envs.adapter import Adapter
from lit_saferl.exits import refusing_early_exit
from lit_saferl.experience.episodes import Episodes
from lit_saferl.policy import Controller, Policy
from lit_saferl.policy.sampler import Sampler, has_sampler
from lit_saferl.seeding import derive_seed


@dataclass(frozen=True)
class Rollouts(Settings):
    """How experience is collected between updates."""

    size: int | None = setting(None, least=1, most=100_000_000)
    """Decisions in a rollout, over all of one process's environments. A rollout is an epoch. An on-policy run by
    default takes the power of two, from 256 to 16,384, that gives it about 250 rollouts, and shortens them for a
    policy with more than three continuous actions."""
    stagger: bool = True
    """Cut the first episodes short by different amounts, so that every rollout sees all stages of an episode."""


class Plan(NamedTuple):
    """How to collect the next rollout."""

    policy: Policy
    decisions: int
    """For each environment."""
    hold: int = 1
    """For how many decisions to keep each draw of exploration noise."""


class RolloutDataset(IterableDataset[Rollout]):
    """One rollout an epoch, collected by the policy as it is when the item is asked for."""

    def __init__(
        self,
        adapter: Adapter,
        policy: Policy,
        episodes: Episodes,
        settings: Rollouts,
        seed: int,
        plan: Callable[[], Plan],
    ) -> None:
        self.adapter, self.episodes, self.settings, self.seed, self.plan = (
            adapter,
            episodes,
            settings,
            seed,
            plan,
        )
        self.controller = Controller(policy, adapter.num_envs, self._stream("actions"))
        self.first = torch.ones(adapter.num_envs, dtype=torch.bool)
        self.running = False
        self.hold = 1
        """For how many decisions the last rollout kept each draw of noise."""
        self.seconds = 0.0

    def __len__(self) -> int:
        # Without a length Lightning fetches an item ahead, which an outdated policy would collect.
        return 1

    def __iter__(self) -> Iterator[Rollout]:
        start = time.perf_counter()
        self.controller.policy, decisions, self.hold = Plan(*self.plan())
        with refusing_early_exit():
            if not self.running:
                self._begin()
            rollout = self._collect(decisions)
        self.seconds = time.perf_counter() - start
        yield rollout

    def restart(self) -> None:
        """Begin new episodes at the next rollout, because something else has stepped the environment."""
        self.running = False

    def state_dict(self) -> dict[str, Any] | None:
        """None where the environments cannot be saved, and so are reset on resuming."""
        adapter = self.adapter.state_dict() if self.running else None
        return adapter and {
            "adapter": adapter,
            "controller": self.controller.state_dict(),
            "first": self.first,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adapter.load_state_dict(state["adapter"])
        self.controller.load_state_dict(state["controller"])
        self.first, self.running = state["first"], True

    def _stream(self, name: str) -> int:
        # The step count is in the path so that a resumed run does not replay its first random numbers.
        return derive_seed(self.seed, name, distributed.rank(), int(self.episodes.total[-1]))

    def _begin(self) -> None:
        self.adapter.reset(self._stream("environments"), self.settings.stagger)
        self.episodes.restart(self.adapter.staggered)
        self.first = torch.ones(self.adapter.num_envs, dtype=torch.bool)
        controller = self.controller
        controller.reset(self.first)
        if controller.policy.budget is not None and controller.budget is not None:
            controller.budget = controller.policy.budget.for_training(controller.budget)
        self.running = True

    def _decider(self, decisions: int) -> Callable[[int, Tensor, Tensor | None], Tensor]:
        """What gives the actions for a decision's number, observations and masks."""
        controller, generator = self.controller, self.controller.generator
        if isinstance(policy := controller.policy, Policy) and has_sampler(policy):
            return Sampler(policy, self.adapter.num_envs, decisions, self.hold, generator).decide
        before_noise = generator.get_state()

        def decide(index: int, observation: Tensor, mask: Tensor | None) -> Tensor:
            nonlocal before_noise
            if index % self.hold:  # The same random numbers again, whatever distribution the actor draws from.
                generator.set_state(before_noise)
            elif self.hold > 1:
                before_noise = generator.get_state()
            return controller.decide(observation, mask, deterministic=False)

        return decide

    def _collect(self, decisions: int) -> Rollout:
        adapter, controller, policy = self.adapter, self.controller, self.controller.policy
        to_env, records = policy.action_codec.to_env, []
        decide = self._decider(decisions)
        for index in range(decisions):
            before = adapter.observation, adapter.mask, controller.memory, controller.budget
            action = decide(index, adapter.observation, adapter.mask)
            step = adapter.step(to_env(action))
            controller.spend(step.cost, step.length)
            records.append((*before, action, controller.budget, None, *step[1:]))
            if adapter.ended:
                controller.reset(step.terminated | step.truncated)

        device = policy.normalizer.shift.device
        columns = [_stack(column, device) for column in zip(*records, strict=True)]
        observation, mask, memory, budget, action, budget_after = columns[:6]
        steps = Step(*columns[6:])
        ended, conform = steps.terminated | steps.truncated, policy.observation_codec.conform
        first = torch.cat([self.first[None].to(device), ended[:-1]])
        self.first = ended[-1].cpu()
        return Rollout(
            inputs=Inputs(policy.features(observation, budget), memory, None if memory is None else first, mask),
            final_features=policy.features(steps.final_observation, budget_after),
            observation=conform(observation),
            final_observation=conform(steps.final_observation),
            action=action,
            reward=steps.reward,
            cost=steps.cost,
            spent_before=self.episodes.record(steps.reward, steps.cost, steps.length, ended, steps.terminated),
            budget_left=None if budget_after is None else budget_after[..., 0],
            terminated=steps.terminated,
            truncated=steps.truncated,
            length=steps.length,
            counted=torch.ones_like(ended),
            final_mask=steps.final_mask,
            budget=budget,
            final_budget=budget_after,
        )


def _stack(column: Sequence[Tensor | None], device: torch.device) -> Any:
    """One transfer for the whole column, where its values lie together."""
    tensors = [value for value in column if value is not None]
    if tensors and tensors[0].device != tensors[-1].device:
        tensors = [each.to(tensors[-1].device) for each in tensors]
    return torch.stack(tensors).to(device) if tensors else None
