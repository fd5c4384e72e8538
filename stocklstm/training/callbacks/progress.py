"""A progress bar that never asks the device for a number."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from stocklstm import console


class ProgressBar(Callback):
    """One bar at a time, which opens with a phase's first batch."""

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._advance(f"Epoch {trainer.current_epoch}", trainer.num_training_batches, index)

    def on_validation_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self._advance("Validating", sum(trainer.num_val_batches), index)

    def on_test_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        self._advance("Testing", sum(trainer.num_test_batches), index)

    def _advance(self, description: str, total: float, index: int) -> None:
        if self._bar is None:
            # The bar starts at `index`, since an epoch may continue after a resume or a validation.
            self._bar = console.progress(description, total, " batches", initial=index, unit_scale=False, delay=0.5)
        self._bar.update()

    def _close(self, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    on_validation_start = _close
    on_validation_end = _close
    on_train_epoch_end = _close
    on_test_end = _close
    on_exception = _close
