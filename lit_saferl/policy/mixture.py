"""Several policies, of which each episode draws one."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_saferl.config.limits import Requirement, requirements_of
from lit_saferl.nets.actor import Decision
from lit_saferl.nets.constant import ConstantActor
from lit_saferl.policy.acting import Acted, chosen, known_all
from lit_saferl.policy.policy import Policy
from lit_saferl.utils.formatting import number

GOLDEN = (5**0.5 - 1) / 2
"""Adding this modulo 1 gives an evenly spaced sequence that never repeats."""


class Member(NamedTuple):
    """One policy of a mixture. Its return and costs are means over the `episodes` that set the shares."""

    name: str
    share: float
    earned: float
    costs: tuple[float, ...]
    deviations: tuple[float, ...]
    """The standard deviations of an episode's costs."""
    episodes: int
    weights: Mapping[str, Any]
    """A snapshot's state dict, or what `constant_weights` gives."""

    def __repr__(self) -> str:
        return self.described(None)

    def described(self, limits: Sequence[float] | None) -> str:
        """Its costs get the names and units of these `limits`."""
        costs = ", ".join(map(Requirement.named, requirements_of(limits or self.costs), self.costs))
        return f"{self.name} plays {self.share:.1%} of episodes, earned {number(self.earned)} and cost {costs}"


def constant_weights(action: Sequence[float]) -> dict[str, Any]:
    """What stands for weights in a member that always takes `action`, a policy's row."""
    return {"constant": list(action)}


def is_constant(weights: Mapping[str, Any]) -> bool:
    return "constant" in weights


def member_policy(like: Policy, weights: Mapping[str, Any]) -> Policy:
    """A copy of `like` that acts by these `weights`."""
    policy = copy.deepcopy(like)
    if is_constant(weights):
        policy.actor = ConstantActor(like.action_codec, weights["constant"]).to(like.normalizer.shift)
        policy.actor.continuous = like.action_codec.continuous
    else:
        policy.load_state_dict(weights)
    return policy


class MixturePolicy(Policy):
    """Draws one of its `members` at each `reset` and for each `window`, also where actions are deterministic.

    Its own `actor` and `normalizer` are those of the `lead`: the learned member that earns the most.
    """

    _draw: Tensor | None
    """(1,): what picked the member of `predict`'s last single episode."""

    def __init__(self, like: Policy, members: Sequence[Member]) -> None:
        policies = [member_policy(like, each.weights) for each in members]
        learned = [at for at, each in enumerate(members) if not is_constant(each.weights)]
        self.lead = max(learned, key=lambda at: members[at].earned)
        lead = policies[self.lead]
        options: dict[str, Any] = {"masked": like.masked, "action_repeat": like.action_repeat}
        super().__init__(like.observation_codec, like.action_codec, lead.actor, **options)
        self.normalizer = copy.deepcopy(lead.normalizer)
        self.members = tuple(members)
        """From the cheapest."""
        self.policies: Any = nn.ModuleList(policies)
        self.limiter = like.limiter

    @property
    def member(self) -> Any:
        """The index in `members` of the one that gave the last `predict`'s action; for a batch, an array of them."""
        if self._predicting is None:
            return None
        members = self._predicting.state.member
        return members.numpy().copy() if self._batched else int(members[0])

    @property
    def description(self) -> str:
        members = "; ".join(each.described(self.cost_limit) for each in self.members)
        return f"This is a mixture, and a member alone may be over the limit. When chosen: {members}."

    @property
    def _carries_state(self) -> bool:
        return True

    @property
    def _needs_episodes(self) -> bool:
        return True

    def reset(self, seed: int | None = None, ended: Any = None) -> None:
        super().reset(seed, ended)
        if seed is not None:
            self._draw = None

    def _acting(self, stepwise: bool = False, rows: int = 0) -> "Mixing":
        return Mixing(self, stepwise)

    def _draws(self, rows: int, generator: torch.Generator) -> Tensor:
        """(rows,): uniform numbers that pick members.

        For `predict`'s single episodes they are evenly spaced, and so match the shares far more closely than
        independent draws would.
        """
        if rows > 1 or generator is not self._generator:
            return torch.rand(rows, generator=generator)
        self._draw = torch.rand(1, generator=generator) if self._draw is None else (self._draw + GOLDEN) % 1
        return self._draw


class MixtureState(NamedTuple):
    member: Tensor
    """(rows,) int64: which member each episode has."""
    parts: tuple[Any, ...]
    """Every member's own state."""


class Mixing:
    """A mixture's `Acts`. Members are drawn from the generator that `start` was given, and not from `act`'s noise."""

    def __init__(self, mixture: MixturePolicy, stepwise: bool) -> None:
        self.parts = [each._acting(stepwise) for each in mixture.policies]
        self._lead, self._draws = mixture.policies[mixture.lead], mixture._draws
        self._edges = torch.tensor([each.share for each in mixture.members], dtype=torch.float32).cumsum(0)[:-1]
        self._generator = torch.default_generator

    def member_at(self, draws: Tensor) -> Tensor:
        """(rows,) int64, from uniform `draws` in [0, 1), (rows,)."""
        return (draws[:, None] >= self._edges).long().sum(1)

    def start(self, rows: int, generator: torch.Generator) -> MixtureState:
        self._generator = generator
        return MixtureState(self._drawn(rows), tuple(part.start(rows, generator) for part in self.parts))

    def _drawn(self, rows: int) -> Tensor:
        return self.member_at(self._draws(rows, self._generator))

    def draw_noise(self, state: MixtureState, rows: tuple[int, ...], generator: torch.Generator) -> Any:
        """One member acts in each row, so they all share it."""
        return self._lead.actor.draw_noise(rows, generator, self._lead.normalizer.shift)

    def act(self, state: MixtureState, observation: Tensor, mask: Tensor | None, noise: Any) -> Acted:
        parts, result = list(state.parts), None
        for index, part in enumerate(self.parts):
            if not known_all(others := state.member != index):
                acted = part.act(parts[index], observation, mask, noise)
                parts[index], result = acted.state, acted if result is None else _merged(others, result, acted)
        assert result is not None
        return Acted(result.action, MixtureState(state.member, tuple(parts)), result.decision)

    def spend(self, state: MixtureState, cost: Tensor, length: Tensor) -> MixtureState:
        """No member watches its spent cost."""
        return state

    def restart(self, state: MixtureState, ended: Tensor) -> MixtureState:
        member = torch.where(ended.cpu(), self._drawn(len(ended)), state.member)
        parts = (part.restart(own, ended) for part, own in zip(self.parts, state.parts, strict=True))
        return MixtureState(member, tuple(parts))


def _merged(flags: Tensor, flagged: Acted, others: Acted) -> Acted:
    """The actions of `flagged` in the rows where the `flags` are set, and of `others` elsewhere."""
    first, second = flagged.decision, others.decision
    assert first is not None
    assert second is not None
    logits = None if first.logits is None or second.logits is None else chosen(flags, first.logits, second.logits)
    decision = Decision(chosen(flags, first.action, second.action), None, logits)
    return Acted(chosen(flags, flagged.action, others.action), None, decision)
