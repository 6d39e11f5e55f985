"""The rate at which this core multiplies float32 matrices."""

import time

import torch

SIDE = 1024


class Sgemm:
    """Large square products, which BLAS does as fast as it does any."""

    def __init__(self) -> None:
        self.left, self.right, self.out = torch.randn(3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
        self.flops, self.seconds = 0, 0.0
        torch.mm(self.left, self.right, out=self.out)

    def run(self) -> None:
        start = time.perf_counter()
        torch.mm(self.left, self.right, out=self.out)
        self.flops, self.seconds = self.flops + 2 * SIDE**3, self.seconds + time.perf_counter() - start
