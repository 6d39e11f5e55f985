"""A shielded policy as a pure function of tensors."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from lit_saferl.policy.exporting.graph import COST_MEANING, STATE_PORTS, Graph, PolicyGraph, noise_port
from lit_saferl.policy.exporting.ports import FLOAT, Port, action_leaves
from lit_saferl.policy.shield import ShieldedPolicy, chosen


class ShieldGraph(Graph):
    """Runs both parts' graphs. Its state is a flag for having begun, the costs and steps so far, and then theirs."""

    def __init__(self, shield: ShieldedPolicy) -> None:
        super().__init__(shield)
        self.handover = copy.deepcopy(shield.handover)
        parts = [PolicyGraph(each) for each in shield.parts]
        self.parts, self.leaves, costs = (
            nn.ModuleList(parts),
            list(action_leaves(shield.action_codec)),
            shield._tracked_costs,
        )
        self.limits = [torch.tensor([each.cost_limit or (0.0,)]) for each in shield.parts]
        self.noises, self.states = ([_width(part, name) for part in parts] for name in ("noise", "state"))
        self.states = [1, costs + 1, *self.states]
        shared = {name: port for part in parts for name, port in part.inputs.items() if name not in _OWN}
        self.inputs = shared | {"cost": Port((costs,) * (costs > 1), FLOAT, COST_MEANING)}
        self.inputs |= {"noise": noise_port(sum(self.noises))} if sum(self.noises) else {}
        self.inputs["state"], next_state = (Port((sum(self.states),), FLOAT, words) for words in STATE_PORTS)
        self.outputs = {name: parts[0].outputs[name] for name in self.leaves}
        self.outputs |= {"intervened": Port((), np.dtype(bool), "Whether the fallback acted"), "next_state": next_state}
        self.metadata["claim"] = shield.claim
        self.eval().requires_grad_(False)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        begun, own, *states = inputs["state"].split(self.states, 1)
        cost = inputs["cost"][:, None] if inputs["cost"].ndim == 1 else inputs["cost"]
        own = torch.where(begun > 0, own + torch.cat([cost, begun], 1), 0.0)
        noises = inputs["noise"].split(self.noises, 1) if "noise" in inputs else (begun, begun)
        proposed, safe = (
            part(inputs | {"state": state, "noise": noise, "cost_limit": limit.expand(begun.shape[0], -1)})
            for part, state, noise, limit in zip(self.parts, states, noises, self.limits, strict=True)
        )
        flat = torch.cat([proposed[name].unsqueeze(-1).flatten(1).float() for name in self.leaves], 1)
        intervened = self.handover(self.features(inputs), flat, own)
        carried = [each["next_state"] for each in (proposed, safe) if "next_state" in each]
        return {
            **{name: chosen(intervened, safe[name], proposed[name]) for name in self.leaves},
            "intervened": intervened,
            "next_state": torch.cat([torch.ones_like(begun), own, *carried], 1),
        }


_OWN = ("cost", "cost_limit", "noise", "state")


def _width(part: PolicyGraph, name: str) -> int:
    return part.inputs[name].shape[0] if name in part.inputs else 0
