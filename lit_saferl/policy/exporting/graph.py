"""`Policy.predict` for a batch, as a pure function of tensors."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.config.risk import risk_to_plain
from lit_saferl.policy.exporting.features import Features
from lit_saferl.policy.exporting.ports import FLOAT, Port, action_bounds, action_leaves, action_port, observation_port
from lit_saferl.policy.policy import Policy
from lit_saferl.spaces.nesting import entry_at

COST_MEANING = "The last step's cost; ignored at an episode's start"


STATE_PORTS = "Zeros at an episode's start, then the last next_state", "The next step's state"


def noise_port(size: int) -> Port:
    return Port(
        (size,), FLOAT, "Fresh standard normal numbers, to sample as in evaluation; zeros for the likeliest action"
    )


class Graph(nn.Module):
    """One call is one step of the environment. All that an episode carries is in one row, which starts as zeros."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.features, self.repeat = Features(policy.observation_codec, policy.normalizer), policy.action_repeat
        self.metadata: dict[str, Any] = {
            "cost_limit": policy.cost_limit,
            "limit_range": policy.limit_range,
            "risk": risk_to_plain(policy.risk),
            "reward_weights": policy.reward_weights,
            "largest_training_cost": policy.largest_training_cost,
            "max_episode_steps": policy.max_episode_steps,
            "action_space": action_bounds(policy.action_codec),
        }
        """What `evaluate` needs of the policy besides its actions. The file keeps it as JSON."""

    def zeros(self, batch: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((batch, *port.shape), port.dtype) for name, port in self.inputs.items()}


class PolicyGraph(Graph):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.actor = copy.deepcopy(policy.actor).float()
        self.actions = copy.deepcopy(policy.action_codec)
        self.actions.to_env(torch.zeros(1, self.actions.size))  # It keeps the constants of its first call.
        budget = policy.budget if policy._tracked_costs else None
        # Its methods, because torch.export takes no submodule with extra state.
        self.budget = None if budget is None else (budget.fresh(), budget.spend, budget.features)
        self.told = policy.budget.features_at if policy.budget is not None and policy.budget.takes_limit else None
        held = self.repeat > 1
        widths = {
            "memory": policy.actor.state_size,
            "age": int(held or budget is not None),  # How many steps the last decision has been acted on.
            "action": self.actions.size * held,
            "probabilities": sum(self.actions.choices) * held,
            "budget": 0 if budget is None else budget.costs + 1,
            "unspent": held * (0 if budget is None else budget.costs),  # The cost since that decision.
        }
        self.layout = {name: width for name, width in widths.items() if width}
        self.inputs, self.outputs = self._ports(policy)
        self.eval().requires_grad_(False)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        if self.layout:
            state = dict(zip(self.layout, inputs["state"].split(list(self.layout.values()), 1), strict=True))
        features, spent = self.features(inputs), {}
        if self.budget is not None:
            fresh, spend, budget_features = self.budget
            begun = state["age"] > 0
            cost = inputs["cost"]
            cost = torch.where(begun, cost[:, None] if cost.ndim == 1 else cost, 0.0)
            if self.repeat > 1:
                state["unspent"] = cost = state["unspent"] + cost
                spent["unspent"] = torch.zeros_like(cost)
            length = torch.full((1,), float(self.repeat))
            spent["budget"] = torch.where(begun, spend(state["budget"], cost, length), fresh)
            if self.told is None:
                features = torch.cat([features, budget_features(spent["budget"])], -1)
        if self.told is not None:
            limit = inputs["cost_limit"]
            features = torch.cat(
                [features, self.told(spent.get("budget"), limit[:, None] if limit.ndim == 1 else limit)], -1
            )
        seen = Inputs(features, memory=state.get("memory"), mask=inputs.get("action_masks"))
        decided = self.actor.decide_from_noise(seen, inputs.get("noise"))
        after = {name: value for name, value in decided.items() if value is not None} | spent
        if "age" in state:
            after["age"] = torch.ones_like(state["age"])
        if self.repeat > 1:
            holding = (state["age"] > 0) & (state["age"] < self.repeat)
            state["age"] = state["age"] + 1
            after = {name: torch.where(holding, state[name], value) for name, value in after.items()}
        action = self.actions.structure(self.actions.to_env(after["action"]))
        outputs = {name: entry_at(action, leaf.path) for name, leaf in action_leaves(self.actions).items()}
        if self.actions.choices:
            outputs["probabilities"] = after["probabilities"]
        if self.layout:
            outputs["next_state"] = torch.cat([after[name] for name in self.layout], 1)
        return outputs

    def _ports(self, policy: Policy) -> tuple[dict[str, Port], dict[str, Port]]:
        choices, state = sum(self.actions.choices), sum(self.layout.values())
        inputs = {name: observation_port(leaf) for name, leaf in self.features.leaves.items()}
        outputs = {name: action_port(leaf) for name, leaf in action_leaves(self.actions).items()}
        if choices:
            outputs["probabilities"] = Port((choices,), FLOAT, "Of each choice")
        if policy.masked:
            inputs["action_masks"] = Port((choices,), np.dtype(bool), "True for each choice that is allowed")
        if policy.budget is not None:
            shape = (policy.budget.costs,) * (policy.budget.costs > 1)
            if policy.budget.tracks_cost:
                inputs["cost"] = Port(shape, FLOAT, COST_MEANING)
            if policy.budget.takes_limit:
                ends = policy.limit_range and ", clipped to [{:g}, {:g}]".format(*policy.limit_range)
                inputs["cost_limit"] = Port(shape, FLOAT, f"The limit to keep{ends or ''}")
        if size := policy.actor.noise_size:
            inputs["noise"] = noise_port(size)
        if state:
            inputs["state"], outputs["next_state"] = (Port((state,), FLOAT, words) for words in STATE_PORTS)
        return inputs, outputs
