"""`Policy.predict` for a batch, as a pure function of tensors."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from lit_saferl.batches import Inputs
from lit_saferl.config.risk import risk_to_plain
from lit_saferl.policy.exporting.features import Features
from lit_saferl.policy.exporting.ports import FLOAT, Port, action_bounds, action_leaves, action_port, observation_port
from lit_saferl.policy.policy import Policy
from lit_saferl.spaces.nesting import entry_at


class PolicyGraph(nn.Module):
    """One call is one step of the environment. All that an episode carries is in one row, which starts as zeros."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.features = Features(policy.observation_codec, policy.normalizer)
        self.actor = copy.deepcopy(policy.actor).float()
        self.actions, self.repeat = copy.deepcopy(policy.action_codec), policy.action_repeat
        self.actions.to_env(torch.zeros(1, self.actions.size))  # It keeps the constants of its first call.
        budget = policy.budget
        # Its methods, because torch.export takes no submodule with extra state.
        self.budget = None if budget is None else (budget.fresh(), budget.spend, budget.features)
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
        self.metadata = {
            "cost_limit": policy.cost_limit,
            "risk": risk_to_plain(policy.risk),
            "reward_weights": policy.reward_weights,
            "largest_training_cost": policy.largest_training_cost,
            "max_episode_steps": policy.max_episode_steps,
            "action_space": action_bounds(policy.action_codec),
        }
        """What `evaluate` needs of the policy besides its actions. The file keeps it as JSON."""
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
            features = torch.cat([features, budget_features(spent["budget"])], -1)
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

    def zeros(self, batch: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((batch, *port.shape), port.dtype) for name, port in self.inputs.items()}

    def _ports(self, policy: Policy) -> tuple[dict[str, Port], dict[str, Port]]:
        choices, state = sum(self.actions.choices), sum(self.layout.values())
        inputs = {name: observation_port(leaf) for name, leaf in self.features.leaves.items()}
        outputs = {name: action_port(leaf) for name, leaf in action_leaves(self.actions).items()}
        if choices:
            outputs["probabilities"] = Port((choices,), FLOAT, "Of each choice")
        if policy.masked:
            inputs["action_masks"] = Port((choices,), np.dtype(bool), "True for each choice that is allowed")
        if policy.budget is not None:
            inputs["cost"] = Port(
                (policy.budget.costs,) * (policy.budget.costs > 1),
                FLOAT,
                "The last step's cost; ignored at an episode's start",
            )
        if size := policy.actor.noise_size:
            meaning = "Fresh standard normal numbers, to sample as in evaluation; zeros for the likeliest action"
            inputs["noise"] = Port((size,), FLOAT, meaning)
        if state:
            inputs["state"] = Port((state,), FLOAT, "Zeros at an episode's start, then the last next_state")
            outputs["next_state"] = Port((state,), FLOAT, "The next step's state")
        return inputs, outputs
