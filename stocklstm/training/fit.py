"""Train a run: the body of `stocklstm fit` and `stocklstm.fit`. The step itself is in step.py."""

import random
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer, callbacks, seed_everything
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.plugins.io import CheckpointIO

from stocklstm import __version__
from stocklstm.common import console, inputs
from stocklstm.common.errors import Stopped, UserError, require_in_range
from stocklstm.common.lightning_internals import SameStreamDDP, disable_signal_handling, simple_profiler
from stocklstm.common.storage import writing
from stocklstm.config.config_files import flattened
from stocklstm.config.options import DEFAULT_EPOCHS, RUN_KEYS
from stocklstm.config.options.model import DEFAULT_COST_BPS
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.panel import load_panel
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import Cluster
from stocklstm.hardware.machine import compute_settings, without_tf32
from stocklstm.model.kernel.choice import Kernel
from stocklstm.model.module import StockLSTM
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.run import Run
from stocklstm.timing.step_timer import StepTimer
from stocklstm.training import assembly, inheritance, messages
from stocklstm.training.callbacks.progress import LossLog, ProgressBar
from stocklstm.training.callbacks.record import ExactResume, RunRecord
from stocklstm.training.callbacks.saving import AtomicCheckpointIO, Saver, final_status
from stocklstm.training.failures import explained_failures, quiet_libraries
from stocklstm.training.monitor import RankingScores, choose_monitor, needs_sharpe, with_every_date
from stocklstm.training.python_calls import ConfigSource, Overrides, settings_of_call
from stocklstm.training.starting_point import bring_best, find_start, open_run, require_same_data, weights_to_fine_tune
from stocklstm.training.step import LeanStep

Extras = Sequence[Callback | Logger]


@inputs.of_one_command()
def fit(config: ConfigSource = None, overrides: Overrides = None) -> Run:
    """Train or resume a run, as `stocklstm fit` does, and return it.

    Args:
        config: A YAML file, the name of a shipped config such as "cpu", a list of those to stack, or a dict.
        overrides: Options by dotted key, as {"data.path": frame, "trainer.max_epochs": 2}, or command-line words.

    An interrupt saves the run, then raises KeyboardInterrupt. Pass {"ckpt_path": "last"} to continue it.
    """
    overrides, extras = _without_live_objects(overrides)
    with stops_as_interrupts():
        return train(settings_of_call("fit", config, overrides), extras=extras)


def _without_live_objects(overrides: Overrides) -> tuple[Overrides, Extras]:
    """Part the overrides from the callbacks and loggers that are given as objects, which a config cannot hold."""
    if not isinstance(overrides, Mapping):
        return overrides, []
    values = flattened(overrides)
    objects = []
    for key in ("trainer.callbacks", "trainer.logger"):
        items = assembly.as_list(values.get(key))
        if items and all(isinstance(item, Callback | Logger) for item in items):
            objects += items
            del values[key]
    return values, objects


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """Turn `Stopped` into KeyboardInterrupt or SystemExit, for callers from Python."""
    try:
        yield
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        if stop.signal_number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(stop.exit_status) from None


def train(
    settings: Settings,
    since: float | None = None,
    extras: Extras = (),
    wait_for_data: Callable[[], None] = lambda: None,
) -> Run:
    """Train a new run or resume one, and return it.

    Args:
        settings: The command's options.
        since: The `time.perf_counter()` at which the command began.
        extras: Callbacks and loggers to add to the Trainer.
        wait_for_data: Returns once another process, if there is one, has converted the file.
    """
    settings.run.require_name_for_new_folder()
    advice: dict[str, str] = {}  # filled in below: it depends on the data, and the timer must start before that
    timer = StepTimer(advice, settings.run.trace_steps, report=False)
    timer.start(since)
    with ExitStack() as stack:
        accelerator, cluster = _take_machine(settings, stack)

        # Find the checkpoint to start from, if any, and take its options.
        continued, resumed = cluster.from_first(lambda: find_start(settings, stack))
        weights = resumed or weights_to_fine_tune(settings)
        inherited = _inherit(settings, weights, is_resume=resumed is not None)
        settled = _settle(inherited, cluster)

        # Load the data, and see whether there is anything left to train.
        wait_for_data()
        data = assembly.load_data(settled, weights)
        record = _new_record(settled, data, timer)
        if resumed:
            require_same_data(data, resumed)
            record.restore(resumed)
            if record.is_complete(resumed.step):
                messages.show_nothing_to_do(record, resumed)
                return continued or Run(resumed.path.parent.parent)
            messages.show_resume(record, resumed, inheritance.changes_in_resume(inherited, resumed))
        data.samples.require_for_training()
        record.facts |= {"stocklstm": __version__, "data": data_facts(data.samples)}
        show_data(data.samples, record.facts["data"])
        _warn_if_test_was_seen(data)

        # Make the model.
        placement = assembly.placement_for(settled, accelerator, data, cluster.local_rank)
        load_panel(data.samples.table, data.samples.fitted.scaler, placement.dtype)  # now, while Ctrl-C still works
        model, kernel = _make_model(settled, data, weights, placement, cluster.size)
        advice |= messages.advice_for(data, accelerator)

        # Open the run's folder, and make the Trainer that writes to it.
        run = cluster.from_first(lambda: open_run(settled, continued, resumed, stack, record.has_trained))
        if resumed and not continued:
            record.progress.best = cluster.from_first(lambda: bring_best(resumed, run, record.progress.best))
        trainer = _make_trainer(settled, placement, kernel, cluster, record, run, extras)
        stack.enter_context(_finishing_wandb(trainer))

        # Train. A signal saves the run, and then raises Stopped.
        try:
            with explained_failures(data), writing(run.folder):
                trainer.fit(model, data, ckpt_path=resumed.path if resumed else None, weights_only=True)
        except Stopped:
            trainer.profiler.describe()  # type: ignore[attr-defined]
            messages.show_how_to_resume(settings, run, trainer.global_step)
            raise
        if cluster.rank == 0:
            summary = record.write(run.folder, final_status(trainer, record))
            messages.show_result(settled, trainer, record, run, summary)
        return run


def _take_machine(settings: Settings, stack: ExitStack) -> tuple[str, Cluster]:
    """Choose the accelerator, join the other ranks and set the threads, until `stack` closes."""
    stack.enter_context(quiet_libraries())
    if not slurm.is_first_process():
        stack.enter_context(console.muted())
    accelerator = assembly.accelerator_for(settings)
    stack.enter_context(without_tf32())  # before the ranks start, at which Lightning reads its flags
    cluster = stack.enter_context(Cluster(accelerator, settings.trainer.devices, settings.trainer.num_nodes))
    ranks_sharing_cores = 1 if slurm.gives_each_task_its_cores() else cluster.local_size
    stack.enter_context(compute_settings(settings.run.threads, ranks_sharing_cores))
    return accelerator, cluster


def _inherit(settings: Settings, weights: StoredCheckpoint | None, is_resume: bool) -> Settings:
    if weights is None:
        return settings
    if is_resume:
        return inheritance.for_resume(settings, weights)
    settings = inheritance.for_fine_tuning(settings, weights)
    console.say(f"Starting a new run from the weights and scaler of {weights.path}.")
    return settings


def _settle(settings: Settings, cluster: Cluster) -> Settings:
    """Check the limits, and fill in the epochs and the seed if they are open, so that config.yaml repeats the run."""
    if settings.trainer.max_epochs is None:
        epochs = DEFAULT_EPOCHS if settings.trainer.max_steps == -1 else -1
        settings = settings.with_values({"trainer.max_epochs": epochs})
    for key in ("trainer.max_epochs", "trainer.max_steps"):
        if settings[key] != -1:  # Lightning's word for no limit
            require_in_range(key, settings[key], 1)
    if settings.trainer.limit_train_batches == 0:
        raise UserError("--trainer.limit_train_batches is 0, which trains nothing. `stocklstm validate` only scores.")
    if isinstance(settings.run.seed_everything, bool):
        seed = cluster.from_first(lambda: random.SystemRandom().randrange(2**32))
        settings = settings.with_values({"seed_everything": seed})
    if needs_sharpe(settings.run.monitor, settings.model.loss):
        return with_every_date(settings)
    if settings.model.cost_bps != DEFAULT_COST_BPS:
        console.warn("model.cost_bps has no effect without --model.loss=sharpe or --monitor=sharpe.")
    return settings


def _new_record(settings: Settings, data: StockDataModule, timer: StepTimer) -> RunRecord:
    ranking = RankingScores(data.samples, needs_sharpe(settings.run.monitor, settings.model.loss))
    monitor = choose_monitor(settings.run.monitor, data.samples)
    return RunRecord({key: settings[key] for key in RUN_KEYS}, timer, monitor, ranking)


def _warn_if_test_was_seen(data: StockDataModule) -> None:
    if data.samples.test_was_seen:
        seen_until = data.samples.fitted.seen_until
        console.warn(f"the starting weights saw data up to {seen_until}: `test` and `report` will refuse those dates.")


def _make_model(
    settings: Settings,
    data: StockDataModule,
    weights: StoredCheckpoint | None,
    placement: assembly.Placement,
    ranks: int,
) -> tuple[StockLSTM, Kernel]:
    seed_everything(settings.run.seed_everything, verbose=False)
    model = assembly.make_model(settings, data, weights)
    if placement.precision == "64-true":  # Lightning widens the weights only after it has restored them
        model.double()
    most_sequences = placement.micro_batch_size(data, model, data.labels_per_sequence)
    sequences = assembly.sequences_in_micro_batch(data.batch_size, data.labels_per_sequence, most_sequences, ranks)
    return model, assembly.prepare_kernel(model, placement, sequences)


def _make_trainer(
    settings: Settings,
    placement: assembly.Placement,
    kernel: Kernel,
    cluster: Cluster,
    record: RunRecord,
    run: Run,
    extras: Extras,
) -> Trainer:
    """Make the run's Trainer, with our callbacks, logger, profiler and checkpoint writer beside the user's."""
    given = settings.trainer_arguments()
    added = [*extras, *assembly.as_list(given["callbacks"]), *assembly.as_list(given["logger"])]
    users = [each for each in added if isinstance(each, Callback)]
    has_own_bar = any(isinstance(each, callbacks.ProgressBar) for each in users)

    # None of our callbacks may call `log` in a training step, since LeanStep is told that they do not.
    losses = LossLog(given["log_every_n_steps"] or 0)
    resume = ExactResume(record, settings.run.seed_everything)
    ours = [losses, record, record.ranking, resume, messages.Announce(settings, placement, kernel, record, run)]
    savers = [] if given["enable_checkpointing"] is False else [Saver(run, record, losses, settings.run)]
    bar = None if given["enable_progress_bar"] is False or has_own_bar else ProgressBar()
    lean_step = LeanStep([record.timer, *ours, *savers], progress_bar=bar, cuda_graph=settings.run.cuda_graph)

    trainer = assembly.make_trainer(
        given,
        placement,
        # The bar comes before the record, so that it is closed when the epoch's line is printed.
        callbacks=[record.timer, *assembly.as_list(bar), *ours, *users, *savers, lean_step],
        plugins=_with_checkpoint_writer(assembly.as_list(given["plugins"])),
        devices=cluster.devices,
        num_nodes=cluster.num_nodes,
        strategy=_strategy(given["strategy"], cluster),
        logger=False if given["logger"] is False else _loggers(run.folder, added),
        profiler=simple_profiler(run.folder) if given["profiler"] in (None, "simple") else given["profiler"],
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


@contextmanager
def _finishing_wandb(trainer: Trainer) -> Iterator[None]:
    """Close the W&B run as finished or failed. Lightning leaves it open, and the next fit would log into it."""
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=exit_code)
