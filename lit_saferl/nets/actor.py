"""What every actor does: decide, save and load itself, and say how it is exported. No other code asks for its class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs, OfflineBatch
from lit_saferl.errors import CheckpointError
from lit_saferl.functional.choices import one_hot
from lit_saferl.functional.distributions import Categorical, Distribution, parts
from lit_saferl.imports import import_object, import_path
from lit_saferl.nets.normalizer import Normalizer
from lit_saferl.nets.trunk import Trunk
from lit_saferl.spaces import ActionCodec, ObservationCodec

_KINDS: dict[str, type["Actor"]] = {}


class ActorContext(NamedTuple):
    """What a saved actor is rebuilt for."""

    observations: ObservationCodec
    actions: ActionCodec
    extra_features: int
    """How many features follow the observation."""
    given: Mapping[str, Any]
    """The user's stand-ins for classes and functions that the checkpoint names."""


class Transferable(NamedTuple):
    """The parts of an actor that a warm start can copy."""

    actor: "Actor | None" = None
    trunk: Trunk | None = None
    """Two actors that are each one trunk can exchange weights, even if they are of different kinds."""
    normalizer: Normalizer | None = None
    """The one that `actor` reads, if that is not the policy's."""
    dynamics: nn.Module | None = None
    dynamics_settings: tuple[Any, ...] = ()


class Actor(nn.Module, ABC):
    """Picks actions from features. A built-in class registers the `kind` that checkpoints know it by."""

    state_size = 0
    """The width of the state that it carries through an episode."""
    samples_by_default = False
    """Whether the deployed policy samples, instead of taking the most likely action."""
    choices: tuple[int, ...] = ()
    """The sizes of the action's discrete heads."""
    noise_size = 0
    """How many standard normal numbers an exported decision takes."""
    plans: ClassVar[bool] = False
    """Whether it searches at every step. It then cannot be exported, and hands each plan to `watcher`."""
    watcher: Callable[[Any], None] | None = None

    def __init_subclass__(cls, kind: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if kind is not None:
            _KINDS[kind] = cls

    @abstractmethod
    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, Tensor | None]:
        """The action, (rows, action size), and the next state. With no `generator`, the most likely action."""

    def arguments(self) -> dict[str, Any]:
        """The builtins from which `from_arguments` makes it again. The weights are saved apart from them."""
        return {}

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], context: ActorContext) -> Self:
        return cls(**arguments)

    def decide_from_noise(self, inputs: Inputs, noise: Tensor | None) -> dict[str, Tensor | None]:
        """For export: the "action", and any "memory" and "probabilities". Zero noise gives the most likely action."""
        return dict(zip(("action", "memory"), self.decide(inputs, None), strict=True))

    def set_cost_limit(self, limits: tuple[float, ...] | None, former: tuple[float, ...] | None) -> None:
        """The policy's limit is about to change."""

    def set_reward_weights(self, weights: tuple[float, ...]) -> None:
        """The policy's reward weights are about to change."""

    def transferable(self) -> Transferable:
        return Transferable(self)

    @property
    def _default_trunk(self) -> Trunk | None:
        """The trunk of an unchanged `StochasticActor`, which faster code may run in its place."""
        return None

    def value_inputs(self, rows: OfflineBatch, starts: Tensor) -> tuple[OfflineBatch, Tensor]:
        """Logged rows and first observations, with anything else that its actions, and so its values, depend on."""
        return rows, starts

    def logged_actions(self, features: Tensor, generator: torch.Generator | None, mask: Tensor | None = None) -> Tensor:
        """Its actions on the features from `value_inputs`, as critics read them: within [−1, 1], or one-hot."""
        blocks = [slice(start, start + 1024) for start in range(0, len(features), 1024)]
        inputs = [Inputs(features[rows], mask=None if mask is None else mask[rows]) for rows in blocks]
        actions = torch.cat([self.decide(each, generator)[0] for each in inputs])
        return one_hot(actions, self.choices).to(features).clamp(-1, 1)


class DistributionActor(Actor):
    """An actor that on-policy rules can train."""

    log_std: nn.Parameter | None
    """A Gaussian's, (continuous actions,), if it does not depend on the state. Exploration settings control it."""

    def __init__(self, choices: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.choices, self.noise_size, self.samples_by_default = choices, sum(choices), bool(choices)
        self.register_parameter("log_std", None)

    @property
    def owners(self) -> Tensor | None:
        """For a team, (agents, action size): 1 where a part of the action is that agent's."""
        return None

    @abstractmethod
    def forward(self, inputs: Inputs, span: int = 1) -> Distribution:
        """`span` is how many consecutive rows form a sequence, for an actor with memory."""

    def step(self, inputs: Inputs) -> tuple[Distribution, Tensor | None]:
        """The distribution for one step of acting, and the next state."""
        return self.forward(inputs), None

    def decide(self, inputs: Inputs, generator: torch.Generator | None) -> tuple[Tensor, Tensor | None]:
        distribution, memory = self.step(inputs)
        return (distribution.mode() if generator is None else distribution.sample(generator)), memory

    def decide_from_noise(self, inputs: Inputs, noise: Tensor | None) -> dict[str, Tensor | None]:
        distribution, memory = self.step(inputs)
        gaussian, categorical = parts(distribution)
        if noise is None or categorical is None:
            return {"action": distribution.mode(), "memory": memory}
        size = noise.shape[1] - sum(self.choices)
        action = choice_from_noise(categorical, noise[:, size:])
        if gaussian is not None:
            continuous = (
                torch.addcmul(gaussian.mean, noise[:, :size], gaussian.log_std.exp()) if size else gaussian.mean
            )
            action = torch.cat([continuous, action], 1)
        return {"action": action, "memory": memory, "probabilities": categorical.log_probs.exp()}


def choice_from_noise(categorical: Categorical, noise: Tensor) -> Tensor:
    """Each head's index as a float, sampled by standard normal `noise`, (rows, sum of choices)."""
    gumbel = -(-uniform_from_normal(noise).log()).log()
    # Without its first entry, zero noise adds exactly nothing, and so cannot round two choices into a tie.
    return Categorical(categorical.log_probs + (gumbel - gumbel[:, :1]), categorical.choices).mode().float()


def uniform_from_normal(normal: Tensor) -> Tensor:
    """Strictly between 0 and 1, so that no noise can make a forbidden choice win."""
    return (0.5 + 0.5 * (normal / math.sqrt(2)).erf()).clamp(1e-7, 1 - 1e-7)


def actor_to_plain(actor: Actor) -> dict[str, Any]:
    """A user's class, even a subclass of a built-in one, is saved by its import path."""
    if kind := next((name for name, each in _KINDS.items() if each is type(actor)), None):
        return {"kind": kind, **actor.arguments()}
    return {"kind": "custom", "class_path": import_path(type(actor)), "arguments": actor.arguments()}


def find_actor(saved: Mapping[str, Any], given: Any = None) -> type[Actor]:
    if saved["kind"] != "custom":
        return _KINDS[saved["kind"]]
    found = given or saved["class_path"]
    found = import_object(found, "actor") if isinstance(found, str) else found
    if not (isinstance(found, type) and issubclass(found, Actor)):
        raise CheckpointError("This policy's actor class cannot be imported. Pass it: load(path, actor=MyActor).")
    return found


def actor_from_plain(saved: Mapping[str, Any], context: ActorContext) -> Actor:
    return find_actor(saved, context.given.get("actor")).from_arguments(saved.get("arguments", saved), context)
