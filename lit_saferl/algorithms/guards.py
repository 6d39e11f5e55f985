"""What an algorithm needs from, and on leaving, a Trainer."""

import lightning

from lit_saferl.errors import SettingError

PRECISIONS = ("32-true", "64-true", "bf16-mixed")


def check_trainer(trainer: lightning.Trainer) -> None:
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
