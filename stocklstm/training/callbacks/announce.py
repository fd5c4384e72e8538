"""Say how a run is laid out, and note it for the summary. It is known only once the trainer has the data."""

from typing import Any

import torch
from lightning.pytorch import Callback

from stocklstm import console
from stocklstm.config.parser import Config
from stocklstm.model.networks.fused.choice import Kernel
from stocklstm.training.assembly import Placement, compared_settings
from stocklstm.training.callbacks.record import RunFiles


class Announce(Callback):
    def __init__(self, config: Config, placement: Placement, kernel: Kernel, files: RunFiles) -> None:
        self._config, self._placement, self._kernel, self._files = config, placement, kernel, files

    def on_train_start(self, trainer: Any, model: Any) -> None:
        data, placement, micro_batches = trainer.datamodule, self._placement, trainer.accumulate_grad_batches
        steps, threads = -(-int(trainer.num_training_batches) // micro_batches), torch.get_num_threads()
        names = ("batch_size", "micro_batch_size", "labels_per_sequence", "scoring")
        resolved = {key: getattr(data, key) for key in names}
        resolved |= {"devices": trainer.world_size, "threads": threads, "val_stride": data.samples.val_stride}
        facts = self._files.facts
        facts.update(placement.facts(), kernel=self._kernel.name, steps_per_epoch=steps)
        facts["settings"] = compared_settings(self._config, **resolved)

        panel = f"panel on the {'host' if data.windows().streams_to_gpu else 'GPU'}"
        where = f"{threads} threads" if placement.accelerator == "cpu" else panel
        count = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
        device = f"{count}{placement.accelerator} ({facts['device_name']})"
        console.item("Device", f"{device}, {placement.precision}, {where}")
        console.item("Kernel", self._kernel.name + (f", as {self._kernel.reason}" if self._kernel.reason else ""))
        windows = "exact windows" if data.labels_per_sequence == 1 else f"{data.labels_per_sequence} labels a sequence"
        shape = f"{steps:,} an epoch, of {data.batch_size:,} labels in {micro_batches} micro-batch(es)"
        console.item("Steps", f"{shape}; {windows}; {data.scoring} scoring")
        console.say(f"{'Run':<11}{self._files.run.folder}")
