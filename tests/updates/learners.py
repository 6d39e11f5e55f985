"""A learner small enough to work by hand."""

import torch
from gymnasium.spaces import Box, Discrete
from torch import tensor

from lit_saferl.functional.batches import Inputs, Samples, map_tensors
from lit_saferl.nets.critic import ValueCritics
from lit_saferl.nets.mlp import Network
from lit_saferl.nets.stochastic import StochasticActor
from lit_saferl.nets.trunk import NetworkSpec
from lit_saferl.spaces import ActionCodec, ObservationCodec
from lit_saferl.updates.on_policy.learner import Learner, shuffled
from lit_saferl.updates.optimizer import FlatAdam


def learner(
    reward=(4.0, 0, 0, 0),
    cost=(0.0, 0, 0, 0),
    *,
    lr=0.01,
    actions=1,
    learn_std=False,
    passes=1,
    minibatches=1,
    target_kl=None,
):
    """A policy N(w·x + b, 1), from w = b = 0, that took actions 1, −1, 1, −1 at x = 2, 2, −2, −2.

    Over (w, b) the Fisher matrix is diag(4, 1), and the samples' scores are (2, 1), (−2, −1), (−2, 1), (2, −1).
    """
    features, action = tensor([[2.0], [2], [-2], [-2]]), tensor([[1.0], [-1], [1], [-1]]).repeat(1, actions)
    steps = features, action, tensor(reward), tensor(cost)
    return linear_learner(
        Box(-9, 9, (1,)), Box(-1, 1, (actions,)), steps, lr, learn_std, passes, minibatches, target_kl
    )


def tabular_learner(visits, advantages):
    """Each state has had both actions so many `visits`. The first has the state's advantage, and the other minus it."""
    states = torch.arange(len(visits)).repeat_interleave(2 * tensor(visits))
    action = torch.arange(len(states)) % 2
    reward = tensor(advantages)[states] * (1 - 2 * action)
    steps = torch.eye(len(visits))[states], action[:, None].float(), reward, 0 * reward
    return linear_learner(Discrete(len(visits)), Discrete(2), steps)


def linear_learner(observations, actions, steps, lr=0.01, learn_std=False, passes=1, minibatches=1, target_kl=None):
    """Every weight is 0. The `steps` are their features, actions, and advantages of reward and of cost."""
    (features, action, reward, cost), rows = steps, len(steps[0])
    view, network = ObservationCodec(observations).actor_view, Network(hidden=(), lr=lr, weight_decay=0)
    actor = StochasticActor(view, ActionCodec(actions), NetworkSpec(network))
    if actor.log_std is not None:
        actor.log_std.requires_grad_(learn_std)
    critics = ValueCritics(view, [NetworkSpec(network)] * 2)
    for trunk in actor.trunk, *critics.trunks:
        trunk.mlp.rescale_output(0, 0)
    inputs = Inputs(features)
    with torch.no_grad():
        behaviour = map_tensors(torch.clone, actor(inputs))
    advantages, targets = (reward, cost[:, None]), tensor([[1.0, -3]]).expand(rows, 2)
    weight = torch.ones(rows)
    samples = Samples(inputs, None, action, behaviour, behaviour.log_prob(action), *advantages, targets, weight)
    networks = {"actor": actor, "critic": critics.trunks[0], "cost_critic": critics.trunks[1]}
    descent = FlatAdam({name: (module, network) for name, module in networks.items()}, None)
    orders = shuffled(passes, rows, torch.Generator().manual_seed(0), torch.device("cpu"))
    return Learner(actor, critics, descent, samples, orders, minibatches, target_kl)


def position(learner):
    """(w, b)."""
    layer = learner.actor.trunk.mlp.layers[0]
    return [*layer.weight.flatten().tolist(), *layer.bias.tolist()]
