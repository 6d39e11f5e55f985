"""The rate at which this core multiplies float32 matrices."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

SIDE = 1024


def flop_counter() -> FlopCounterMode:
    """Torch's own, taught the products that go straight to oneDNN."""
    fused = {torch.ops.mkldnn._linear_pointwise: lambda rows, weight, *_, **__: 2 * rows[0] * weight[0] * weight[1]}
    return FlopCounterMode(display=False, custom_mapping=fused)


class Sgemm:
    """Large square products, which torch's BLAS does as fast as it does any."""

    def __init__(self) -> None:
        self.left, self.right, self.out = torch.randn(3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
        self.flops, self.seconds = 0, 0.0
        torch.mm(self.left, self.right, out=self.out)

    def run(self) -> None:
        start = time.perf_counter()
        torch.mm(self.left, self.right, out=self.out)
        self.flops, self.seconds = self.flops + 2 * SIDE**3, self.seconds + time.perf_counter() - start
