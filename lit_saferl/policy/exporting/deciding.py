"""An actor's decision with its randomness as an input, since a graph holds no generator."""

import math

import torch
from torch import Tensor

from lit_saferl.batches import Inputs
from lit_saferl.functional.distributions import Categorical, masked_categorical
from lit_saferl.nets.actor import StochasticActor
from lit_saferl.nets.generative import CloningActor
from lit_saferl.policy.policy import Decider


def noise_size(actor: Decider) -> int:
    """How many standard normal numbers a decision takes; 0 where `predict` does not sample by default."""
    if isinstance(actor, CloningActor):
        return 1 + actor.model.latents
    return sum(actor.choices) if isinstance(actor, StochasticActor) else 0


def decide(actor: Decider, inputs: Inputs, noise: Tensor | None) -> dict[str, Tensor]:
    """The "action" on the actor's scale, and any "memory" and "probabilities". Zero noise gives the likeliest."""
    probabilities = None
    if noise is None:
        action, memory = actor.decide(inputs, None)
    elif isinstance(actor, CloningActor):
        assert inputs.memory is not None
        drawn = (_uniform(noise[:, :1]) * actor.STYLES).floor() + 1
        memory = torch.where(inputs.memory > 0, inputs.memory, drawn)
        style = actor.styles.index_select(0, memory[:, 0].long() - 1)
        action = actor.model.decode(actor.styled(inputs.features, style), noise[:, 1:])
    else:
        assert isinstance(actor, StochasticActor)
        logits, memory = actor.trunk.forward(inputs)
        log_probs = masked_categorical(logits, actor.choices, inputs.mask).log_probs
        gumbel = -(-_uniform(noise).log()).log()
        # Less its first entry, zero noise adds exactly nothing, and so cannot round two choices into a tie.
        action = Categorical(log_probs + (gumbel - gumbel[:, :1]), actor.choices).mode().float()
        probabilities = log_probs.exp()
    found = {"action": action, "memory": memory, "probabilities": probabilities}
    return {name: value for name, value in found.items() if value is not None}


def _uniform(normal: Tensor) -> Tensor:
    """Strictly between 0 and 1, so that no noise can make a forbidden choice win."""
    return (0.5 + 0.5 * (normal / math.sqrt(2)).erf()).clamp(1e-7, 1 - 1e-7)
