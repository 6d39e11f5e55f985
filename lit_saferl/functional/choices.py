"""Actions with discrete heads. A row is the continuous numbers, then an index for each head of `choices`.

Critics and models read the relaxed form, in which each head is one-hot, or holds the probability of each choice.
"""

import torch
from torch import Tensor


def one_hot(action: Tensor, choices: tuple[int, ...]) -> Tensor:
    """(..., continuous + heads) as (..., continuous + sum of choices), in floats."""
    if not choices:
        return action
    action = action if action.is_floating_point() else action.float()
    first = action.shape[-1] - len(choices)
    heads = [action[..., first + i, None] == torch.arange(n, device=action.device) for i, n in enumerate(choices)]
    return torch.cat([action[..., :first], *(head.to(action) for head in heads)], -1)


def indices(relaxed: Tensor, choices: tuple[int, ...]) -> Tensor:
    """The inverse of `one_hot`."""
    if not choices:
        return relaxed
    continuous, *heads = relaxed.split([relaxed.shape[-1] - sum(choices), *choices], -1)
    return torch.cat([continuous, *(head.argmax(-1, keepdim=True).to(relaxed) for head in heads)], -1)


def advantages(values: Tensor, probabilities: Tensor, choices: tuple[int, ...]) -> Tensor:
    """Each choice's value less the mean of its head under `probabilities`; 0 where that is exactly 0, as under a mask.

    `values` and the result are (..., rows, sum of choices), and `probabilities` is (rows, sum of choices).
    """
    pairs = zip(values.split(list(choices), -1), probabilities.split(list(choices), -1), strict=True)
    return torch.cat([head - (head * odds).sum(-1, keepdim=True) for head, odds in pairs], -1) * (probabilities > 0)
