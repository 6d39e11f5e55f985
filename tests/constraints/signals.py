import torch

from lit_saferl.constraints.target import CostSignal


def signal(estimate, target=10.0):
    """Aims at the limit itself."""
    estimate, target = (torch.tensor(each, dtype=torch.float64).reshape(-1) for each in (estimate, target))
    return CostSignal(estimate, target, target, target)


def follow(constraint, costs, target=10.0):
    """The multipliers after each of `costs`, end to end."""
    constraint.setup(len(signal(costs[0], target).target))
    multipliers = []
    for cost in costs:
        constraint.update(signal(cost, target))
        multipliers += constraint.offer(signal(cost, target)).multipliers.tolist()
    return multipliers
