"""A block of replay samples with the networks that learn from them: what DDPG, TD3 and SAC share."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_saferl.config.settings import Settings, setting
from lit_saferl.functional.advantages import cost_to_go_on_failure
from lit_saferl.functional.batches import Offer, Transitions
from lit_saferl.functional.bellman import for_each_twin, lowest_twin, value_floors
from lit_saferl.functional.multipliers import lagrangian_weights, stiffened, value_change, value_change_by_knot
from lit_saferl.functional.scenarios import ScenarioWeights
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.moments import reciprocal_or_zero
from lit_saferl.nets.q_critics import QCritics
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.updates.off_policy.rule import Objective, OffPolicyRule
from lit_saferl.updates.optimizer import FlatAdam
from lit_saferl.utils import distributed

ACTOR = Network(hidden=(128, 128))
CRITIC = Network(hidden=(128, 128), activation="silu")
"""The actor follows the critics' gradients, which ReLU would make rough."""
GRADIENT_RATE = 0.01
"""The share of each actor update in the running size of the critics' gradients."""


@dataclass(frozen=True)
class Learning(Settings):
    """The updates from replay. Discounts are for one raw step."""

    gamma: float | None = setting(0.99, least=0, most=1)
    """The reward's discount. None is 0.99, and up to 0.995 in long episodes that pay at their end."""
    cost_gamma: float | None = setting(0.99, above=0, most=1)
    """None is 0.99 in short episodes. In long ones it looks from 33 to 100 steps ahead, as the observation changes
    more slowly, and further for a cost that is paid at the end."""
    polyak: float | None = setting(0.005, above=0, most=1)
    """The share by which target networks follow, for each update. They move when the actor does. None chooses from
    0.005 to 0.1, in proportion to an episode's length, since value must travel back over more steps in a long one."""
    standardize: bool = True
    """Divide reward and cost by their standard deviations, and each critic's action gradient by its running norm."""
    rescale_reward: bool = False
    """When not standardising, still divide reward by its standard deviation."""
    rescale_cost: bool = False
    """When not standardising, still divide each cost by its standard deviation."""
    stiffness: float = setting(0.6, least=0)
    """A proportional gain. The multiplier rises by this for each unit of error that the cost critic predicts
    the actor has added since its cost was last measured."""
    max_grad_norm: float | None = setting(None, above=0)
    """Clip the actor's gradient, and the critics', to this norm."""
    decay: bool = True
    """Shrink learning rates linearly to 0 over the run."""
    final_noise_share: float = setting(0.2, least=0, most=1)
    """The share of its exploration noise that the actor ends with, so that training ends by measuring the cost of
    nearly the policy that is deployed. It falls to this in the third quarter of the run."""
    compile: bool = False
    """Compile the losses with torch.compile, into CUDA graphs on a GPU. On a CPU this needs a C++ compiler."""
    freeze_normalizer: float = setting(0.75, least=0, most=1)
    """As `Optimization.freeze_normalizer`."""
    average_gradient_norms: bool = True
    """When standardising under a limit that was lifted, weigh the critics by the mean norms of their action gradients
    since it came back. A policy that begins to give up steepens the reward's critic, and the present norms would
    press it harder still."""
    floor_cost: bool = True
    """While a cost is never negative, take a negative value of its critic as 0. The actor would otherwise chase that
    error, and the targets would then deepen it."""


class CostFeedback(NamedTuple):
    """What lets the learner follow the cost between two measurements. Tensors are (constraints,)."""

    error: Tensor
    """The measured excess over the target, in the units of `CostSignal.error` but not bounded."""
    gain: Tensor
    """The error that a unit of the cost critic's value at every decision adds; 0 until cost has been measured."""
    guard: Tensor | None = None
    """How much of the cost that failing would save is charged all the same."""
    exchange: Tensor | None = None
    """The reward's value that a unit of the cost's is worth at a multiplier of 1; 0 takes their gradients' ratio."""
    scenarios: ScenarioWeights | None = None


class ReplayLearner(nn.Module):
    """Makes the updates. Values are in the critics' own units, and nothing within a block waits for the device."""

    squared_slopes: Tensor

    def __init__(self, rule: OffPolicyRule, actor: SquashedActor, critics: QCritics, settings: Learning) -> None:
        super().__init__()
        self.rule, self.critics, self.settings = rule, critics, settings
        vars(self)["actor"] = actor  # The policy owns it.
        self.actor: SquashedActor
        self.target_critics = copy.deepcopy(critics).requires_grad_(False)
        self.target_actor = copy.deepcopy(actor).requires_grad_(False) if rule.target_actor else None
        self.measured_actor = copy.deepcopy(actor).requires_grad_(False) if critics.costs else None
        """The actor as it was when its cost was last measured."""
        self.feedback: CostFeedback | None = None
        self.floors: Tensor | None = None
        """(1 + costs, 1): the least that each signal's value can be, in this block."""
        self.register_buffer("squared_slopes", torch.zeros(1 + critics.costs))

    def make_optimizer(self, actor: Network, critic: Network) -> torch.optim.Optimizer:
        """Ready the updates, once the networks are on their device."""
        networks = {"critics": (self.critics, critic), "actor": (self.actor, actor), **self.rule.groups()}
        self.optimizer = optimizer = FlatAdam(networks, self.settings.max_grad_norm)
        self._with_actor = list(networks)[1:]
        targets = {"critics": self.target_critics, "actor": self.target_actor}
        self._target_vectors = {
            name: optimizer.flat_copy(name, each) for name, each in targets.items() if each is not None
        }
        self._measured = None if self.measured_actor is None else optimizer.flat_copy("actor", self.measured_actor)
        steps: list[Callable[..., Any]] = [self.targets, self.critic_loss, self.actor_loss]
        if self.settings.compile:
            mode = "reduce-overhead" if self.squared_slopes.is_cuda else None
            steps = [torch.compile(each, mode=mode, dynamic=False) for each in steps]
        self._targets, self._critic_loss, self._actor_loss = steps
        return optimizer.adam

    def copy_actor(self) -> None:
        """After the actor's weights were replaced."""
        for each in self.target_actor, self.measured_actor:
            if each is not None:
                each.load_state_dict(self.actor.state_dict())

    def mark_measured(self) -> None:
        if self._measured is not None:
            self._measured.copy_(self.optimizer.vectors["actor"])

    def rescale(self, factors: Tensor) -> None:
        """Follow a change of the critics' units, which multiplies each signal by its factor, (1 + costs,)."""
        self.critics.rescale(factors)
        self.target_critics.rescale(factors)
        self.squared_slopes.mul_(factors.square().to(self.squared_slopes))

    def learn(
        self,
        block: Transitions,
        noise: Tensor,
        offer: Offer,
        done: int,
        polyak: Tensor | float,
        train_actor: bool = True,
    ) -> dict[str, Tensor]:
        """Make one update for each minibatch, after `done` earlier ones, and return the mean statistics.

        `block` holds features and the signals (1 + costs) of the critics, and `noise` is (2, *its actions' shape).
        """
        optimizer, settings = self.optimizer, self.settings
        following = 1 - (1 - polyak) ** self.rule.policy_delay
        critic_losses, actor_statistics = [], []
        self.floors = value_floors(block.terms) if settings.floor_cost and self.critics.costs else None
        # Targets move only when the actor does, so those of all the updates up to then are worked out together.
        delay, updates = self.rule.policy_delay, len(block.action)
        edges = [0, *range(delay - done % delay, updates, delay), updates]
        for start, stop in itertools.pairwise(edges):
            rows = Transitions(*(field[start:stop].flatten(0, 1) for field in block))
            if settings.compile:
                torch.compiler.cudagraph_mark_step_begin()
            # The next run of a CUDA graph overwrites its outputs.
            targets = self._targets(
                rows, noise[0, start:stop].flatten(0, 1), self.feedback and self.feedback.guard
            ).clone()
            for index, own in zip(range(start, stop), targets.chunk(stop - start, 1), strict=True):
                if settings.compile:
                    torch.compiler.cudagraph_mark_step_begin()
                loss, errors = self._critic_loss(block.observation[index], block.action[index], own)
                critic_losses.append(errors.clone())
                optimizer.step(loss, ["critics"])
            if (done + stop) % delay:
                continue
            if train_actor:
                loss, statistics = self._actor_loss(block.observation[stop - 1], noise[1, stop - 1], offer)
                actor_statistics.append({name: value.detach().clone() for name, value in statistics.items()})
                optimizer.step(loss, self._with_actor)
            for name, vector in self._target_vectors.items():
                vector.lerp_(optimizer.vectors[name], following)

        errors, twins = distributed.average(torch.stack(critic_losses).mean(0)), self.critics.twins
        means = {"Loss/Loss_reward_critic": errors[:twins].mean(), "Loss/Loss_cost_critic": errors[twins:]}
        return means | distributed.mean_metrics(actor_statistics)

    @torch.no_grad()
    def targets(self, batch: Transitions, noise: Tensor, guard: Tensor | None = None) -> Tensor:
        """What each signal's critics regress to, (1 + costs, rows)."""
        action, bonus = self.rule.next_action(self.target_actor or self.actor, batch.next_observation, noise)
        values = lowest_twin(self.target_critics.forward(batch.next_observation, action), self.critics.twins)
        if self.floors is not None:
            values = values.maximum(self.floors)
        if bonus is not None:
            values[0] += bonus
        # The batch's own memory layout would reach the gradients, and make them several times slower.
        targets = torch.addcmul(batch.terms.T, batch.discount.T, values).contiguous()
        if guard is not None:
            terminated, usual = batch.discount[None, :, 1] == 0, distributed.average(values)
            saved = cost_to_go_on_failure(batch.terms[None, :, 0], usual[:1], usual[1:].T[None], terminated)
            targets[1:] += (guard * saved[0]).T
        return targets

    def critic_loss(self, features: Tensor, action: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the critics' losses, and each one's, (twins + costs,)."""
        errors = self.rule.critic_losses(
            self.critics.forward(features, action), for_each_twin(targets, self.critics.twins)
        )
        return errors.sum(), errors.detach()

    def actor_loss(self, features: Tensor, noise: Tensor, offer: Offer) -> tuple[Tensor, dict[str, Tensor]]:
        return self.rule.actor_loss(self, features, noise, offer)

    def objective(self, features: Tensor, action: Tensor, noise: Tensor, offer: Offer) -> Objective:
        """The Lagrangian at the `action` that the actor gave for this `noise`."""
        values, gradients = self.critics.action_gradients(features, action, self.rule.actor_twins)
        with torch.no_grad():
            sizes, multipliers, feedback = self._gradient_sizes(gradients), offer.multipliers, self.feedback
            if self.floors is not None:
                gradients = gradients * (values >= self.floors)[..., None]
            knots = offer.knot_weights(features) if offer.by_limit else None
            shares = feedback.scenarios.of(features).T if feedback and feedback.scenarios else None
            if feedback and self.measured_actor is not None and self.settings.stiffness:
                former = self.measured_actor.relaxed(features, noise)
                if knots is None:
                    of_costs = gradients[1:] if shares is None else gradients[1:] * shares[..., None]
                    change = value_change(of_costs, action, former)
                else:
                    change = value_change_by_knot(gradients[1], action, former, knots)
                drift = feedback.gain * distributed.average(change)
                multipliers = stiffened(multipliers, feedback.error, drift, self.settings.stiffness)
            exchange = sizes[0] * reciprocal_or_zero(sizes[1:]) if self.settings.standardize else sizes.new_ones(())
            if feedback and feedback.exchange is not None:
                exchange = torch.where(feedback.exchange > 0, feedback.exchange, exchange)
            by_row = multipliers[None] if knots is None else knots @ multipliers[:, None]
            weights = lagrangian_weights(by_row, exchange, offer.reward_weight).T
            if shares is not None:
                weights = torch.cat([weights[:1].expand(-1, len(features)), weights[1:] * shares])
            combined = (weights[..., None] * gradients).sum(0)
        loss = (combined / -action.shape[0] * action).sum()
        return Objective(
            loss, (weights * values).mean(1).sum(), weights[0].mean(), sizes[0], multipliers, combined, weights
        )

    def _gradient_sizes(self, gradients: Tensor) -> Tensor:
        """The running root mean square of each signal's gradient, (1 + costs,)."""
        return self.squared_slopes.lerp_(distributed.average(gradients.square().mean((1, 2))), GRADIENT_RATE).sqrt()
