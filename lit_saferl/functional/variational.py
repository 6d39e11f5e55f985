"""The E-step of maximum a posteriori policy optimisation (Abdolmaleki et al. 2018, arXiv:1806.06920)."""

import math

from torch import Tensor

ITERATIONS = 4


def tilted_weights(values: Tensor, kl: float) -> Tensor:
    """softmax(values / η) over the samples, with the one η at which their mean KL from uniform is about `kl`.

    `values` and the result are (samples, rows). KL is nearly in proportion to 1/η², which gives each next guess.
    """
    centred = values - values.mean(0)
    sharpness = math.sqrt(2 * kl) / centred.square().mean().sqrt().clamp(min=1e-20)
    for _ in range(ITERATIONS):
        log_weights = (sharpness * centred).log_softmax(0)
        reached = (log_weights.exp() * log_weights).sum(0).mean() + math.log(len(values))
        sharpness = sharpness * (kl / reached.clamp(min=kl / 4)).sqrt()
    return (sharpness * centred).softmax(0)
