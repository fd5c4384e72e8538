"""The Trainer of a run: our callbacks, logger, profiler and checkpoint writer, joined with the user's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.plugins.io import CheckpointIO

from stocklstm.config.settings import Settings
from stocklstm.hardware.cluster import Cluster
from stocklstm.lightning_internals import LeanStep, SameStreamDDP, disable_signal_handling, simple_profiler
from stocklstm.training.assembly import Placement, as_list, make_trainer
from stocklstm.training.callbacks.loss_log import LossLog
from stocklstm.training.callbacks.progress import ProgressBar
from stocklstm.training.callbacks.record import RunFiles
from stocklstm.training.callbacks.saving import AtomicCheckpointIO, Saver


def make_run_trainer(
    settings: Settings,
    placement: Placement,
    cluster: Cluster,
    files: RunFiles,
    ours: Sequence[Callback],
    extras: Sequence[Callback | Logger],
) -> Trainer:
    """`ours` are further callbacks of this package, which must never call `log` in a training step.

    `extras` are the caller's.
    """
    given = settings.trainer_arguments()
    folder = files.run.folder
    added = [*extras, *as_list(given["callbacks"]), *as_list(given["logger"])]
    added_callbacks = [each for each in added if isinstance(each, Callback)]
    has_own_bar = any(isinstance(each, callbacks.ProgressBar) for each in added_callbacks)

    losses = LossLog(given["log_every_n_steps"] or 0)
    bar = None
    first: list[Callback] = [files.timer]
    if given["enable_progress_bar"] is not False and not has_own_bar:
        bar = ProgressBar()
        first.append(bar)  # before RunRecord, so that the bar is closed when the epoch's line is printed
    savers = [] if given["enable_checkpointing"] is False else [Saver(files, losses, settings.run)]
    lean_step = LeanStep([files.timer, losses, files.record, *ours, *savers], progress_bar=bar)
    hooks = [*first, losses, files.record, *ours, *added_callbacks, *savers, lean_step]

    trainer = make_trainer(
        given,
        placement,
        callbacks=hooks,
        plugins=_with_checkpoint_writer(as_list(given["plugins"])),
        devices=cluster.devices,
        num_nodes=cluster.num_nodes,
        strategy=_strategy(given["strategy"], cluster),
        logger=False if given["logger"] is False else _loggers(folder, added),
        profiler=simple_profiler(folder) if given["profiler"] in (None, "simple") else given["profiler"],
        enable_progress_bar=has_own_bar,
    )
    disable_signal_handling(trainer)
    return trainer


def _strategy(given: Any, cluster: Cluster) -> Any:
    return SameStreamDDP() if cluster.size > 1 and given in ("auto", "ddp") else given


def _with_checkpoint_writer(plugins: list[Any]) -> list[Any]:
    if any(isinstance(each, CheckpointIO) for each in plugins):
        return plugins
    return [*plugins, AtomicCheckpointIO()]


def _loggers(folder: Path, added: list[Callback | Logger]) -> list[Logger]:
    board = TensorBoardLogger(folder.parent, name="", version=folder.name, default_hp_metric=False)
    return [board, *(each for each in added if isinstance(each, Logger))]


def finish_wandb(trainer: Trainer) -> None:
    """Lightning leaves the W&B run open, and the next fit in this process would log into it."""
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.experiment.finish()
