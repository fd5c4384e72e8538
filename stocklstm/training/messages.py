"""What `fit` tells the user: how it starts, how it ends, and which option helps with each of the timer's verdicts."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from stocklstm.common import console
from stocklstm.config.parsing import as_words
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.evaluation.ranking import ties_warning
from stocklstm.model.kernel.choice import Kernel
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.run import Run
from stocklstm.timing.display import timing_text
from stocklstm.training.assembly import Placement, compared_settings
from stocklstm.training.callbacks.record import RunRecord
from stocklstm.training.callbacks.saving import is_out_of_time
from stocklstm.training.monitor import Monitor


def show_nothing_to_do(record: RunRecord, saved: StoredCheckpoint) -> None:
    how = "stopped early" if record.out_of_patience else "finished"
    limit = "max_steps" if record.has_all_steps(saved.step) else "max_epochs"
    done = f"{len(record.progress.rows)} epochs and {saved.step:,} steps"
    console.say(f"This run has already {how}, after {done}: nothing to do.")
    console.say(f"To continue the finished run, raise --trainer.{limit}.")


def show_resume(record: RunRecord, saved: StoredCheckpoint, changes: list[str]) -> None:
    console.say(f"Resuming from {saved.path} in epoch {record.progress.epoch}, after step {saved.step:,}.")
    if changes:
        console.item("Changed", "; ".join(changes))
    if record.is_longer_than(saved):
        console.say("The run is now longer: the schedule is stretched to the new length and the patience is reset.")


class Announce(Callback):
    """Shows the device, the kernel and the shape of a step, and notes them for the summary.

    They are known only once the trainer has the data.
    """

    def __init__(self, settings: Settings, placement: Placement, kernel: Kernel, record: RunRecord, run: Run) -> None:
        self._settings = settings
        self._placement = placement
        self._kernel = kernel
        self._record = record
        self._run = run

    def on_train_start(self, trainer: Any, model: Any) -> None:
        data = trainer.datamodule
        micro_batches = trainer.accumulate_grad_batches
        steps = math.ceil(trainer.num_training_batches / micro_batches)
        self._record.facts.update(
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
        console.path_item("Run", self._run.folder)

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
        name = self._record.facts["device_name"]
        return f"{count}{placement.accelerator} ({name}), {placement.precision}, {detail}"


def show_how_to_resume(settings: Settings, run: Run, step: int) -> None:
    is_newest = settings.run.ckpt_path in (None, "last")
    checkpoint = "last" if is_newest else run.last_checkpoint
    words = as_words(settings.without(["ckpt_path"]))
    command = console.command_line("stocklstm", "fit", *words, f"--ckpt_path={checkpoint}")
    console.say(f"Stopped and saved after step {step:,}. To resume:\n  {command}")


def show_result(settings: Settings, trainer: Trainer, record: RunRecord, run: Run, summary: dict[str, Any]) -> None:
    if is_out_of_time(trainer) and (settings.trainer.min_epochs or settings.trainer.min_steps):
        console.say("trainer.max_time does not end a run before it has reached trainer.min_epochs and min_steps.")
    if summary["status"] == "stopped":
        console.say("Stopped: trainer.max_time is used up. To continue, raise it and add --ckpt_path=last.")
    if record.out_of_patience:
        console.say(f"Stopped early: {settings.run.patience} validations without {record.monitor.gain}.")
    console.say(timing_text(summary))
    best = summary["best"]
    if best["val_loss"] is not None:
        figures = dict.fromkeys(monitor.text(best) for monitor in (record.monitor, Monitor("loss")))
        console.item("Best", f"epoch {best['epoch']}, {', '.join(figures)}")
    if leader := best.get("leader"):
        had = f"Step {leader['step']:,}, in epoch {leader['epoch']}, had {record.monitor.text(leader)}."
        console.item("", f"{had} As the learning rate decays, later weights are kept unless they are clearly behind.")
    ties = ties_warning(best.get("tied_share", 0))
    if ties:
        console.warn(ties)
    console.path_item("Saved", run.folder)
    if trainer.loggers:
        console.path_item("Curves", console.command_line("tensorboard", "--logdir", settings.root))


def advice_for(data: StockDataModule, accelerator: str) -> dict[str, str]:
    """Return, for each of StepTimer's verdicts, the option of ours that helps."""
    return {
        "input": "Put --data.cache_dir on a fast local disk, and leave enough memory free to hold the panel.",
        "transfer": "The panel did not fit on the GPU. Use fewer --data.features, or a GPU with more memory.",
        "overhead": "Raise --data.batch_size or lower --data.min_steps_per_epoch; `stocklstm doctor` shows how far.",
        "compute": _advice_on_compute(data, accelerator),
        "logging": "Raise --trainer.log_every_n_steps, or remove a slow logger from trainer.logger.",
        "checkpoint": "Put --trainer.default_root_dir on a faster disk, or raise --checkpoint_minutes.",
        "validation": _advice_on_validation(data),
        "setup": "The run was short beside its start. Imports take seconds, and `stocklstm prepare` converts ahead.",
    }


def _advice_on_compute(data: StockDataModule, accelerator: str) -> str:
    if data.labels_per_sequence == 1:
        # Without the larger batch, a step might hold a single sequence, which is slower still.
        options = f"--data.labels_per_sequence=42 --data.batch_size={max(data.options.batch_size, 42 * 16)}"
        return f"Share windows with {options}. It changes the objective; see docs/training.md."
    if accelerator == "cuda":
        return "The GPU is the limit. `stocklstm doctor` tries --model.layout and --data.micro_batch_size."
    return "The CPU is the limit. Use a GPU or a smaller --model.hidden_size; `stocklstm doctor` tunes the rest."


def _advice_on_validation(data: StockDataModule) -> str:
    if data.scoring != "exact":  # shared scoring computes every date anyway, so a stride would save nothing
        return "Raise --trainer.check_val_every_n_epoch."
    validate_less = "Raise --data.val_stride or --trainer.check_val_every_n_epoch."
    if data.labels_per_sequence == 1:
        return validate_less
    return f"{validate_less} Or score shared windows, with --data.scoring=shared."
