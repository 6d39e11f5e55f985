"""A policy to and from tensors and builtins, so that loading needs neither environment nor algorithm."""

from dataclasses import asdict
from typing import Any

import torch

from lit_saferl.errors import CheckpointError
from lit_saferl.nets.actor import StochasticActor
from lit_saferl.nets.budget import Budget
from lit_saferl.nets.encoder import EncoderFactory
from lit_saferl.nets.generative import BatchConstrainedActor, Bcq, CloningActor
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.recurrent import Memory
from lit_saferl.nets.squashed import SquashedActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.planning.acting import PlanningActor
from lit_saferl.planning.saving import design_from_plain, design_to_plain
from lit_saferl.policy.policy import Decider, Policy
from lit_saferl.spaces import ActionCodec, ObservationCodec, space_from_plain, space_to_plain


def policy_to_plain(policy: Policy) -> dict[str, Any]:
    return {
        "observation_space": space_to_plain(policy.observation_codec.space),
        "action_space": space_to_plain(policy.action_codec.space),
        "actor": _actor_to_plain(policy.actor),
        "budget": policy.budget and {"gamma": policy.budget.gamma},
        "normalize": bool(len(policy.normalizer.columns)),
        "masked": policy.masked,
        "action_repeat": policy.action_repeat,
        "cost_limit": policy.cost_limit,
        "reward_weights": policy.reward_weights,
        "max_episode_steps": policy.max_episode_steps,
        "largest_training_cost": policy.largest_training_cost,
        "state": policy.state_dict(),
    }


def policy_from_plain(saved: dict[str, Any], **given: Any) -> Policy:
    """Rebuild a policy on the CPU. `given` stands in, by the name of its setting, for the user's own code."""
    observations = ObservationCodec(space_from_plain(saved["observation_space"]))
    actions = ActionCodec(space_from_plain(saved["action_space"]))
    budget = saved["budget"] and Budget(**saved["budget"])
    # Initial weights are about to be overwritten; drawing them must not move the user's random stream.
    with torch.random.fork_rng(devices=[]):
        policy = Policy(
            observations,
            actions,
            _actor_from_plain(saved["actor"], observations, actions, Budget.FEATURES if budget else 0, given),
            normalize=saved["normalize"],
            masked=saved["masked"],
            action_repeat=saved["action_repeat"],
            budget=budget,
        )
    policy.cost_limit, policy.reward_weights = saved["cost_limit"], saved["reward_weights"]
    policy.to(saved["state"]["normalizer.shift"].dtype).load_state_dict(saved["state"])
    policy.largest_training_cost = saved.get("largest_training_cost")  # Format version 1 has none.
    policy.max_episode_steps = saved["max_episode_steps"]
    policy.reset()
    return policy.eval()


def _actor_to_plain(actor: Decider) -> dict[str, Any]:
    if isinstance(actor, PlanningActor):
        return {"kind": "planning", **design_to_plain(actor.design)}
    if isinstance(actor, CloningActor):
        return {"kind": "cloning", "network": asdict(actor.network), "streams": actor.styles.shape[1]}
    if isinstance(actor, BatchConstrainedActor):
        networks = {role: asdict(network) for role, network in actor.networks.items()}
        return {"kind": "bcq", "networks": networks, "bcq": asdict(actor.settings), "costs": actor.critics.costs}
    assert isinstance(actor, StochasticActor | SquashedActor)
    blueprint = actor.blueprint
    kind = {"kind": "squashed", "noise": actor.noise} if isinstance(actor, SquashedActor) else {"kind": "stochastic"}
    return {
        **kind,
        "network": asdict(blueprint.network),
        "memory": asdict(blueprint.memory),
        "encoder": blueprint.encoder and {"path": blueprint.encoder.path, "kwargs": blueprint.encoder.kwargs},
    }


def _actor_from_plain(
    saved: dict[str, Any], observations: ObservationCodec, actions: ActionCodec, extra: int, given: dict[str, Any]
) -> Decider:
    if saved["kind"] == "planning":
        actor = PlanningActor(observations, actions, design_from_plain(saved, given))
        if any(given.values()):
            actor.check(torch.zeros(observations.size))
        return actor
    if saved["kind"] == "cloning":
        return CloningActor(observations.actor_view, actions.size, Network(**saved["network"]), saved["streams"])
    if saved["kind"] == "bcq":
        networks = {role: Network(**network) for role, network in saved["networks"].items()}
        return BatchConstrainedActor(
            observations.actor_view, actions.size, networks, Bcq(**saved["bcq"]), saved["costs"]
        )
    encoder = saved["encoder"] and _encoder(saved["encoder"], given.get("encoder"))
    blueprint = NetworkSpec(Network(**saved["network"]), Memory(**saved["memory"]), encoder, extra)
    shape = observations.actor_view, actions, blueprint
    return SquashedActor(*shape, saved["noise"]) if saved["kind"] == "squashed" else StochasticActor(*shape)


def _encoder(saved: dict[str, Any], given: Any) -> EncoderFactory:
    if given is None and saved["path"] is None:
        raise CheckpointError(
            "This policy uses an encoder class that has no import path. Pass it: load(path, encoder=MyEncoder)."
        )
    return EncoderFactory(given or saved["path"], saved["kwargs"])
