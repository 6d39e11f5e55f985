"""Beginning one policy from another's weights."""

import torch
from torch import Tensor

from lit_saferl.errors import SettingError
from lit_saferl.nets.actor import StochasticActor
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.planning.acting import PlanningActor
from lit_saferl.policy.policy import Policy

Actor = StochasticActor | SquashedActor
_READ_THE_ENCODER = ("trunk.mlp.layers.0.weight", "trunk.recurrent.cell.weight_ih")


def warm_start(policy: Policy, source: Policy) -> None:
    """Give `policy` the actor and normaliser of `source`, or name everything that does not fit."""
    if isinstance(policy.actor, PlanningActor) and isinstance(source.actor, PlanningActor):
        _copy_dynamics(policy.actor, source.actor)
        if policy.actor.guide is None or source.actor.guide is None:
            return
    policy, source = _without_planning(policy), _without_planning(source)
    actor, saved = policy.actor, source.actor
    if not (isinstance(actor, Actor) and isinstance(saved, Actor)):
        raise SettingError(
            "warm_start does not fit: VAEBC, BCQ and BCQLag act through a model of their own data, and have no plain "
            "actor to give or take. BCSafe, CRR, CCRR and COptiDICE have one."
        )
    weights, wanted = saved.state_dict(), actor.state_dict()
    for name in weights.keys() & _READ_THE_ENCODER:
        weights[name] = _with_budget_inputs(weights[name], saved, actor)

    there, here = _shape(source, saved), _shape(policy, actor)
    if there == here:
        weights = _with_own_spread(weights, wanted, len(actor.trunk.mlp.widths))
        # What is left to differ lies inside a user's encoder.
        there = {name: tuple(each.shape) for name, each in weights.items()}
        here = {name: tuple(each.shape) for name, each in wanted.items()}
    if there != here:
        differences = "; ".join(
            f"{name} is {there.get(name)} there and {here.get(name)} here"
            for name in {**there, **here}
            if there.get(name) != here.get(name)
        )
        raise SettingError(f"warm_start does not fit: {differences}. Match the saved policy, or drop warm_start.")
    actor.load_state_dict(weights)
    policy.normalizer.load_state_dict(source.normalizer.state_dict())


def _copy_dynamics(actor: PlanningActor, saved: PlanningActor) -> None:
    own, weights = actor.world.dynamics, saved.world.dynamics.state_dict()
    there, here = ({name: tuple(each.shape) for name, each in state.items()} for state in (weights, own.state_dict()))
    kinds = {(each.design.repeat, each.design.ensemble.activation) for each in (actor, saved)}
    if there != here or len(kinds) > 1:
        raise SettingError(
            "warm_start does not fit: the dynamics models differ in their spaces, action_repeat, layers or members, "
            "or in whether they learn reward and cost. Match the saved policy, or drop warm_start."
        )
    own.load_state_dict(weights)


def _without_planning(policy: Policy) -> Policy:
    """The policy itself, or a planner's actor with the normaliser that it reads."""
    if not isinstance(policy.actor, PlanningActor):
        return policy
    if (guide := policy.actor.guide) is None:
        raise SettingError(
            "warm_start does not fit: of the two policies one has only a dynamics model, and the other only an actor. "
            "LOOP and SafeLOOP have both."
        )
    plain = policy.acting_by(guide.actor)
    plain.normalizer = guide.normalizer
    return plain


def _shape(policy: Policy, actor: Actor) -> dict[str, object]:
    network, memory = actor.blueprint.network, actor.blueprint.memory
    return {
        "the observation's shape": [part.shape for part in policy.observation_codec.parts],
        "the action's shape": policy.action_codec.space.shape,
        "the choices of action": policy.action_codec.choices,
        "normalize_observations": bool(len(policy.normalizer.columns)),
        "actor.hidden": actor.trunk.mlp.widths,
        "actor.activation": network.activation,
        "memory": memory.cell and (memory.cell, memory.size),
    }


def _with_own_spread(weights: dict[str, Tensor], wanted: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    """Where two actors explore in different ways, only the mean is taken over. Its outputs come first."""
    weights = {name: each for name, each in weights.items() if name != "log_std" or name in wanted}
    if "log_std" in wanted:
        weights.setdefault("log_std", wanted["log_std"])
    for name in f"trunk.mlp.layers.{depth}.weight", f"trunk.mlp.layers.{depth}.bias":
        saved, own = weights[name], wanted[name]
        if saved.shape[1:] == own.shape[1:]:
            weights[name] = torch.cat([saved[: len(own)].to(own), own[len(saved) :]])
    return weights


def _with_budget_inputs(weight: Tensor, saved: Actor, actor: Actor) -> Tensor:
    """Add the budget's columns as zeros, or drop them, where only one of the two policies has a budget."""
    old, new = saved.trunk.encoder, actor.trunk.encoder
    if old.extra == new.extra:
        return weight
    zeros = weight.new_zeros(len(weight), new.extra)
    return torch.cat([weight[:, : old.size - old.extra], zeros, weight[:, old.size :]], 1)
