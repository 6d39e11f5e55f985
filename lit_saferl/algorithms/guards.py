"""What an algorithm needs from, and on leaving, a Trainer."""

import lightning
from lightning.pytorch import strategies

from lit_saferl.errors import SettingError

PRECISIONS = ("32-true", "64-true", "bf16-mixed")


def check_strategy(strategy: str | strategies.Strategy) -> None:
    """Only whole copies of the networks work: updates average their own flat gradients."""
    kind = type(strategy)
    if isinstance(strategy, str):
        if strategy not in strategies.StrategyRegistry:  # "auto", or a name that Lightning will refuse.
            return
        kind = strategies.StrategyRegistry[strategy]["strategy"]
    others = strategies.DeepSpeedStrategy, strategies.XLAStrategy, strategies.SingleDeviceXLAStrategy
    if issubclass(kind, others) or not issubclass(kind, strategies.SingleDeviceStrategy | strategies.DDPStrategy):
        raise SettingError(
            f"{kind.__name__} is not supported: each process needs the whole of every network, on a CPU or GPU, "
            "to act and to step it. Use the strategy ddp or ddp_spawn."
        )


def check_trainer(trainer: lightning.Trainer) -> None:
    check_strategy(trainer.strategy)
    if trainer.gradient_clip_val:
        raise SettingError(
            "The Trainer's gradient_clip_val is not used, since each network's gradient is clipped by itself. "
            "Set optimization.max_grad_norm on-policy, or learning.max_grad_norm off-policy."
        )
    if trainer.precision not in PRECISIONS:
        raise SettingError(
            f"precision {trainer.precision} is not supported: probability ratios and small steps do not "
            f"survive half-precision weights or loss scaling. Use one of {', '.join(PRECISIONS)}."
        )


class CloseOnException(lightning.Callback):
    """Lightning skips `teardown` after an exception, which would leave the environments open."""

    def on_exception(
        self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, exception: BaseException
    ) -> None:
        pl_module.teardown("exception")
