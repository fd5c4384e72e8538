"""Say how a run is laid out, and note it for the summary. It is known only once the trainer has the data."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.model.networks.fused.choice import Kernel
from stocklstm.training.assembly import Placement, compared_settings
from stocklstm.training.callbacks.record import RunFiles


class Announce(Callback):
    def __init__(self, settings: Settings, placement: Placement, kernel: Kernel, files: RunFiles) -> None:
        self._settings = settings
        self._placement = placement
        self._kernel = kernel
        self._files = files

    def on_train_start(self, trainer: Any, model: Any) -> None:
        data = trainer.datamodule
        micro_batches = trainer.accumulate_grad_batches
        steps = math.ceil(trainer.num_training_batches / micro_batches)
        self._files.facts.update(
            self._placement.facts(),
            kernel=self._kernel.name,
            steps_per_epoch=steps,
            settings=self._compared_settings(data, trainer.world_size),
        )

        reason = f", as {self._kernel.reason}" if self._kernel.reason else ""
        windows = "exact windows" if data.labels_per_sequence == 1 else f"{data.labels_per_sequence} labels a sequence"
        shape = f"{steps:,} an epoch, of {data.labels_in_step:,} labels in {micro_batches} micro-batch(es)"
        console.item("Device", self._device_text(data, trainer.world_size))
        console.item("Kernel", self._kernel.name + reason)
        console.item("Steps", f"{shape}; {windows}; {data.scoring} scoring")
        console.path_item("Run", self._files.run.folder)

    def _compared_settings(self, data: StockDataModule, devices: int) -> dict[str, Any]:
        return compared_settings(
            self._settings,
            batch_size=data.batch_size,
            micro_batch_size=data.micro_batch_size,
            labels_per_sequence=data.labels_per_sequence,
            scoring=data.scoring,
            val_stride=data.samples.val_stride,
            devices=devices,
            threads=torch.get_num_threads(),
        )

    def _device_text(self, data: StockDataModule, devices: int) -> str:
        placement = self._placement
        if placement.accelerator == "cpu":
            detail = f"{torch.get_num_threads()} threads"
        elif data.windows().streams_to_gpu:
            detail = "panel on the host"
        else:
            detail = "panel on the GPU"
        count = f"{devices} x " if devices > 1 else ""
        name = self._files.facts["device_name"]
        return f"{count}{placement.accelerator} ({name}), {placement.precision}, {detail}"
