"""The Trainer of a run: our callbacks, logger, profiler and checkpoint writer, joined with the user's."""

from collections.abc import Sequence

from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.plugins.io import CheckpointIO

from stocklstm.config.parser import Config
from stocklstm.hardware.cluster import Cluster
from stocklstm.lightning_internals import LeanStep, disable_signal_handling, simple_profiler
from stocklstm.training.assembly import Placement, as_list, make_trainer
from stocklstm.training.callbacks.loss_log import LossLog
from stocklstm.training.callbacks.progress import ProgressBar
from stocklstm.training.callbacks.record import RunFiles
from stocklstm.training.callbacks.saving import AtomicCheckpointIO, Saver


def make_run_trainer(
    config: Config, placement: Placement, cluster: Cluster, files: RunFiles, extras: Sequence[Callback | Logger]
) -> Trainer:
    given, folder = config.trainer_arguments(), files.run.folder
    added = [*extras, *as_list(given["callbacks"]), *as_list(given["logger"])]
    has_own_bar = any(isinstance(each, callbacks.ProgressBar) for each in added)

    losses = LossLog(given["log_every_n_steps"] or 0)
    hooks = [files.timer, losses, files.record, *(each for each in added if isinstance(each, Callback))]
    if given["enable_progress_bar"] is not False and not has_own_bar:
        hooks.insert(1, ProgressBar())  # before RunRecord, so that the bar is closed when the epoch's line is printed
    if given["enable_checkpointing"] is not False:
        hooks.append(Saver(files, losses, config.run))
    hooks.append(LeanStep())
    board = TensorBoardLogger(folder.parent, name="", version=folder.name, default_hp_metric=False)
    plugins = as_list(given["plugins"])
    if not any(isinstance(each, CheckpointIO) for each in plugins):
        plugins.append(AtomicCheckpointIO())

    ours = {"devices": cluster.devices, "num_nodes": cluster.num_nodes, "enable_progress_bar": has_own_bar}
    ours["strategy"] = "ddp" if cluster.size > 1 and given["strategy"] == "auto" else given["strategy"]
    ours["logger"] = given["logger"] is not False and [board, *(each for each in added if isinstance(each, Logger))]
    ours["profiler"] = simple_profiler(folder) if given["profiler"] in (None, "simple") else given["profiler"]
    trainer = make_trainer(given, placement, callbacks=hooks, plugins=plugins, **ours)
    disable_signal_handling(trainer)
    return trainer


def finish_wandb(trainer: Trainer) -> None:
    """Lightning leaves the W&B run open, and the next fit in this process would log into it."""
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.experiment.finish()
