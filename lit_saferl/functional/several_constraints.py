"""CPO's and PCPO's steps under several constraints (Achiam et al. 2017, arXiv:1705.10528, section 6.1).

The step lies in the span of the natural gradients, so it is found among their few coefficients. The notation is that
of `trust_region`. `directions` are the reward's and then each cost's, and `excess` has each constraint's c.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq, nnls
from torch import Tensor

from lit_saferl.functional.trust_region import Direction

FARTHEST = 1e4
"""In radii of the trust region. Projecting a point so far along the gradient solves the linear programme."""


class _Span:
    """Coordinates in which H is the identity and the trust region is the unit ball."""

    def __init__(self, directions: Sequence[Direction], excess: Sequence[float], max_kl: float) -> None:
        gram = np.array([[first.dot(second) for second in directions] for first in directions])
        lengths = np.sqrt(gram.diagonal().clip(0))
        inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        values, vectors = np.linalg.eigh((gram + gram.T) / 2 * inverse * inverse[:, None])
        kept, radius = values > 1e-6, np.sqrt(2 * max_kl)
        units = vectors[:, kept] * np.sqrt(values[kept])
        self._coefficients = radius * inverse[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        self._directions, self.reward = directions, units[0]
        # No step can change a cost that has no gradient.
        movable = lengths[1:] > 0
        self.normals, self.excess = units[1:][movable], np.asarray(excess)[movable] * inverse[1:][movable] / radius

    def projected(self, point: np.ndarray, slack: float = 0.0) -> np.ndarray | None:
        """The nearest point with excess + normals · x ≤ `slack`; None if there is none.

        This least-distance problem's dual is a non-negative least squares (Lawson and Hanson 1974, chapter 23).
        """
        violation = self.excess - slack + self.normals @ point
        if not (violation > 0).any():
            return point
        scale = violation.max()
        system = np.vstack([-self.normals.T, violation.clip(-1e6 * scale) / scale])
        residual = system @ nnls(system, np.eye(len(system))[-1])[0] - np.eye(len(system))[-1]
        if residual[-1] > -1e-10:
            return None
        found = point - scale * residual[:-1] / residual[-1]
        # Where the constraints only just contradict each other, the residual is rounding error.
        return found if (self.excess - slack + self.normals @ found).max() <= 1e-7 * (1 + scale) else None

    def reach(self, point: np.ndarray, slack: float = 0.0) -> float:
        """How far the projection is outside the trust region; negative inside."""
        found = self.projected(point, slack)
        return FARTHEST if found is None else float(np.linalg.norm(found)) - 1

    def recovery(self) -> np.ndarray:
        """The point of the region with the least largest violation."""
        origin, low, high = 0 * self.reward, 0.0, float(self.excess.max())
        for _ in range(50):  # The reach jumps where the constraints stop contradicting each other.
            middle = (low + high) / 2
            low, high = (middle, high) if self.reach(origin, middle) > 0 else (low, middle)
        found = self.projected(origin, high)
        assert found is not None
        return found

    def step(self, point: np.ndarray | None) -> Tensor:
        assert point is not None
        terms = zip((self._coefficients @ point).tolist(), self._directions, strict=True)
        return sum((weight * each.natural for weight, each in terms), 0 * self._directions[0].natural)


def cpo_step(directions: Sequence[Direction], excess: Sequence[float], max_kl: float) -> tuple[Tensor, int]:
    """The best feasible step in the region, and its case. 2: the present policy is feasible. 1: only other points
    of the region are. 0: none is, so the step only lowers the costs.
    """
    span = _Span(directions, excess, max_kl)
    if span.reach(0 * span.reward) > 0:
        return span.step(span.recovery()), 0
    # The optimum is the projection of t g for some t, and the projection's length grows with t.
    far = FARTHEST
    if span.reach(far * span.reward) > 0:
        far = brentq(lambda t: span.reach(t * span.reward), 0, FARTHEST)
    return span.step(span.projected(far * span.reward)), 2 if max(excess) < 0 else 1


def pcpo_step(directions: Sequence[Direction], excess: Sequence[float], max_kl: float) -> Tensor:
    """The natural step, projected onto the feasible side of every constraint."""
    span = _Span(directions, excess, max_kl)
    found = span.projected(span.reward)
    return span.step(span.recovery() if found is None else found)
