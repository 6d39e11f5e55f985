"""What an evaluation found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Report:
    returns: np.ndarray
    costs: np.ndarray
    lengths: np.ndarray

    def metrics(self) -> dict[str, float]:
        return {"Metrics/TestEpRet": float(self.returns.mean())}
