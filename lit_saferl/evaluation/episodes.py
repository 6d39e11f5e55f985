"""Running evaluation episodes."""

import torch

from lit_saferl.envs.adapter import Adapter
from lit_saferl.evaluation.report import Report
from lit_saferl.policy import Controller, Policy


@torch.no_grad()
def run_episodes(policy: Policy, adapter: Adapter, episodes: int, *, seed: int = 0, deterministic: bool | None = None) -> Report:
    mean = policy.deterministic_by_default if deterministic is None else deterministic
    rows = []
    for wave in range(-(-episodes // adapter.num_envs)):
        adapter.reset(seed * 1000 + wave)
        controller = Controller(policy, adapter.num_envs, seed * 1000 + wave)
        live, totals = torch.ones(adapter.num_envs, dtype=torch.bool), 0
        while live.any():
            step = adapter.step(controller.act(adapter.observation, adapter.mask, mean))
            controller.spend(step.cost, step.length)
            totals = totals + torch.cat([step.reward.sum(-1, keepdim=True), step.cost, step.length[:, None]], -1) * live[:, None]
            live &= ~(step.terminated | step.truncated)
        rows.append(totals)
    table = torch.cat(rows)[:episodes].numpy()
    return Report(table[:, 0], table[:, 1:-1], table[:, -1])
