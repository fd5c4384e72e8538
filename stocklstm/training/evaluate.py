"""Score a checkpoint: the bodies of `stocklstm validate` and `stocklstm test`."""

from dataclasses import dataclass

import numpy as np

from stocklstm import console
from stocklstm.config.parser import Config
from stocklstm.data.convert.corrections import KEPT_READING
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import warn_of_unlike_data
from stocklstm.errors import UserError
from stocklstm.hardware.machine import compute_settings
from stocklstm.model.module import StockLSTM
from stocklstm.run_store.checkpoints import StoredCheckpoint, find_checkpoint
from stocklstm.training import assembly
from stocklstm.training.callbacks.progress import ProgressBar
from stocklstm.training.failures import explained_failures
from stocklstm.training.inheritance import inherit_for_scoring
from stocklstm.training.log_filters import quiet_libraries
from stocklstm.training.matching import matching_run


@dataclass(frozen=True)
class Trained:
    """A checkpoint's model, with the data that it is to score."""

    saved: StoredCheckpoint
    model: StockLSTM
    data: StockDataModule
    placement: assembly.Placement


def load_trained(config: Config, ckpt_path: str | None) -> Trained:
    if ckpt_path is None:
        fix = "Give --ckpt_path: a .ckpt file or a run folder."
        raise UserError(f"`stocklstm {config.command}` needs a trained model. {fix}")
    saved = find_checkpoint(ckpt_path, config.root / config.name, lambda: matching_run(config))
    inherit_for_scoring(config, saved)
    accelerator = assembly.accelerator_for(config)
    data = assembly.load_data(config, saved)
    if config["data.path"] is None:
        console.say("Scoring the built-in SYNTHETIC sample. Pass --data.path=FILE for your own data.")
    for warning in data.samples.table.warnings:
        if data.samples.is_new_data or warning.startswith(KEPT_READING):
            console.warn(warning)
    if data.samples.is_new_data:
        warn_of_unlike_data(data.samples, saved.fitted)
    model, placement = assembly.make_model(config, data, saved), assembly.placement_for(config, accelerator, data)
    size = placement.micro_batch_size(data, model, data.scored_per_sequence, scoring=True)
    assembly.prepare_kernel(model, placement, size)
    return Trained(saved, model, data, placement)


def load_trained_data(config: Config, saved: StoredCheckpoint) -> StockDataModule:
    """Without the model, so a network of the user's own need not be named."""
    inherit_for_scoring(config, saved, needs_model=False)
    return assembly.load_data(config, saved)


def evaluate(config: Config, period: str) -> dict[str, float]:
    """`period` is "val" or "test". It runs on one device, and writes nothing."""
    with quiet_libraries(), compute_settings(config.run.threads):
        trained = load_trained(config, config.run.ckpt_path)
        data, end_rows = trained.data, _end_rows(trained, period)
        given = config.trainer_arguments()
        one_device = given["devices"][:1] if isinstance(given["devices"], list) else 1
        single = {"devices": one_device, "num_nodes": 1, "strategy": "auto"}
        callbacks = [ProgressBar(), *assembly.as_list(given["callbacks"])]
        trainer = assembly.make_trainer(given, trained.placement, logger=False, callbacks=callbacks, **single)
        trainer.strategy.connect(trained.model)
        data.trainer = trainer
        data.setup(period)
        with explained_failures(data):
            run = trainer.validate if period == "val" else trainer.test
            scores = dict(run(trained.model, data.loader(end_rows), verbose=False)[0])
    table = data.samples.table
    days = table.calendar[table.index["day"][end_rows]]
    span = f"{days.min()} to {days.max()}, with {data.scoring} scoring"
    console.say(f"{trained.saved.path} on {len(end_rows):,} samples of {table.source}, {span}:")
    console.say("\n".join(f"  {name:<14} {value:.6f}" for name, value in scores.items()))
    if period == "val" and len(end_rows) < data.samples.counts["val"] and not data.samples.is_new_data:
        console.say(f"As in training, 1 date in {data.samples.val_stride} was scored; --data.val_stride=1 scores all.")
    seen_until = trained.saved.fitted.seen_until
    if (period == "test" or data.samples.is_new_data) and table.dates and str(days.min()) <= seen_until:
        fix = f"Set a later --data.{period}_start."
        console.warn(f"the model has seen dates up to {seen_until}, which flatters it. {fix}")
    return scores


def _end_rows(trained: Trained, period: str) -> np.ndarray:
    samples, options = trained.data.samples, trained.data.options
    if options.val_start or options.test_start:
        return samples.end_rows(period)
    if samples.is_new_data:
        console.say("This is not the data that the checkpoint was trained on, so all of it is scored.")
        return samples.all_end_rows(options.train_start, options.test_end, labelled=True)
    if trained.saved.fitted.dates["val_start"] is None and "imported_from" in trained.saved.content:
        console.warn(
            "this is the data that the weights were trained on. Scoring it checks the import, not their skill."
        )
        return samples.all_end_rows(labelled=True)
    if trained.saved.fitted.dates["val_start"] is None:
        fix = "Give another --data.path."
        raise UserError(f"{trained.saved.path}: it was trained on all of this data, with no split. {fix}")
    return samples.end_rows(period)
