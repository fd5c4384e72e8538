"""Say how a run is laid out, and note it for the summary. It is known only once the trainer has the data."""

from typing import Any

import torch
from lightning.pytorch import Callback

from stocklstm import console
from stocklstm.data.module import StockDataModule
from stocklstm.fused.choice import Kernel
from stocklstm.training.assembly import Placement
from stocklstm.training.run_files import RunFiles


class Announce(Callback):
    def __init__(self, data: StockDataModule, placement: Placement, kernel: Kernel, files: RunFiles) -> None:
        self._data, self._placement, self._kernel, self._files = data, placement, kernel, files

    def on_train_start(self, trainer: Any, model: Any) -> None:
        data, placement, passes = self._data, self._placement, trainer.accumulate_grad_batches
        steps = -(-int(trainer.num_training_batches) // passes)
        settings = {
            "devices": trainer.world_size,
            "threads": torch.get_num_threads(),
            "batch_size": data.batch_size,
            "micro_batch_size": data.micro_batch_size,
            "labels_per_sequence": data.labels_per_sequence,
            "scoring": data.scoring,
            "look_back": data.options.look_back,
            "val_stride": data.samples.val_stride,
            "log_every_n_steps": trainer.log_every_n_steps,
            **{key: model.hparams[key] for key in ("layout", "hidden_size", "num_layers")},
        }
        facts = self._files.facts
        facts.update(placement.facts(), kernel=self._kernel.name, steps_per_epoch=steps, settings=settings)
        where = (
            f"{settings['threads']} threads"
            if placement.accelerator == "cpu"
            else f"panel on the {'host' if data.windows().streams_to_card else 'card'}"
        )
        count = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
        windows = "exact windows" if data.labels_per_sequence == 1 else f"{data.labels_per_sequence} labels a sequence"
        console.say(
            console.labelled(
                "Device", f"{count}{placement.accelerator} ({facts['device_name']}), {placement.precision}, {where}"
            )
        )
        reason = f", as {self._kernel.reason}" if self._kernel.reason else ""
        console.say(console.labelled("Kernel", f"{self._kernel.name}{reason}"))
        shape = f"{steps:,} an epoch, of {data.batch_size:,} labels in {passes} pass(es)"
        console.say(console.labelled("Steps", f"{shape}; {windows}; {data.scoring} scoring"))
        console.say(f"{'Run':<11}{self._files.run.folder}")
