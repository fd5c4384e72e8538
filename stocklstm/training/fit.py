"""Train: the body of `stocklstm fit` and `stocklstm.fit`."""

import random
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.loggers import Logger

from stocklstm import __version__, console
from stocklstm.config.files import flattened
from stocklstm.config.options import DEFAULT_EPOCHS, RUN_KEYS
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.panel import load_panel
from stocklstm.errors import Stopped, UserError, require_in_range
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import Cluster
from stocklstm.hardware.machine import compute_settings
from stocklstm.hardware.ranks import is_first_process
from stocklstm.hardware.tf32 import without_tf32
from stocklstm.model.module import StockLSTM
from stocklstm.model.networks.fused.choice import Kernel
from stocklstm.objectives import DEFAULT_COST_BPS
from stocklstm.python_calls import ConfigSource, Overrides, settings_of_call
from stocklstm.run_store.checkpoints import StoredCheckpoint, find_checkpoint
from stocklstm.run_store.run import Run, newest_run
from stocklstm.storage import writing
from stocklstm.timing.step_timer import StepTimer
from stocklstm.training import assembly, inheritance
from stocklstm.training.advice import advice_for
from stocklstm.training.callbacks.announce import Announce
from stocklstm.training.callbacks.ranking import RankingScores
from stocklstm.training.callbacks.record import RunFiles, RunRecord
from stocklstm.training.callbacks.resume import ExactResume
from stocklstm.training.callbacks.saving import final_status, is_out_of_time
from stocklstm.training.ending import show_how_to_resume, show_result
from stocklstm.training.failures import explained_failures
from stocklstm.training.log_filters import quiet_libraries
from stocklstm.training.monitor import choose_monitor, needs_sharpe, with_every_date
from stocklstm.training.start import (
    Start,
    announce_nothing_to_do,
    announce_resume,
    bring_best,
    find_start,
    open_run,
    require_same_data,
    restore_record,
)
from stocklstm.training.trainer import finish_wandb, make_run_trainer

Extras = Sequence[Callback | Logger]


def fit(config: ConfigSource = None, overrides: Overrides = None) -> Run:
    """Do all that `stocklstm fit` does, and return the run.

    Args:
        config: A YAML file, the name of a shipped config such as "cpu", a list of those to stack, or a dict.
        overrides: Options by dotted key, as {"data.path": frame, "trainer.max_epochs": 2}, or command-line words.

    An interrupt saves the run, then raises KeyboardInterrupt. Pass {"ckpt_path": "last"} to continue it.
    """
    overrides, extras = _without_live_objects(overrides)
    with stops_as_interrupts():
        return train(settings_of_call("fit", config, overrides), extras=extras)


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """For calls from Python: once the run is saved, a signal has its usual effect."""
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
    """`since` is the `time.perf_counter()` at which the command began. `extras` are added to the Trainer.

    `wait_for_data` returns once another process, if there is one, has converted the file.
    """
    settings.run.require_name_for_new_folder()
    advice: dict[str, str] = {}  # filled in below: it depends on the data, and the timer must start before that
    timer = StepTimer(advice, settings.run.trace_steps, report=False)
    timer.start(since)
    with ExitStack() as stack:
        accelerator, cluster = _take_machine(settings, stack)
        start = cluster.from_first(lambda: find_start(settings, stack))
        weights = start.resumed or _weights_to_fine_tune(settings)
        inherited = _inherited(settings, start, weights)
        settled = _settled(inherited, cluster)

        wait_for_data()
        data = assembly.load_data(settled, weights)
        ranking = RankingScores(data.samples, needs_sharpe(settled.run.monitor, settled.model.loss))
        monitor = choose_monitor(settled.run.monitor, data.samples)
        record = RunRecord({key: settled[key] for key in RUN_KEYS}, timer, monitor, ranking)
        if start.resumed:
            require_same_data(data, start.resumed)
            restore_record(record, start.resumed)
            if record.is_complete(start.resumed.step):
                announce_nothing_to_do(record, start.resumed)
                return start.run or Run(start.resumed.path.parent.parent)
            announce_resume(record, start.resumed, inheritance.changes_in_resume(inherited, start.resumed))
        data.samples.require_for_training()
        facts = data_facts(data.samples)
        show_data(data.samples, facts)
        _warn_if_test_was_seen(data)

        placement = assembly.placement_for(settled, accelerator, data, cluster.local_rank)
        load_panel(data.samples.table, data.samples.fitted.scaler, placement.dtype)  # now, while Ctrl-C still works
        model, kernel = _make_model(settled, data, weights, placement, cluster.size)
        advice |= advice_for(data, accelerator)

        run = cluster.from_first(lambda: open_run(settled, start, stack, lambda: timer.summary()["steps"] > 0))
        if weights and start.resumed and start.run is None:
            record.progress.best = cluster.from_first(lambda: bring_best(weights, run, record.progress.best))
        files = RunFiles(run, record, timer, {"stocklstm": __version__, "data": facts})
        ours = [ranking, ExactResume(record, settled.run.seed_everything), Announce(settled, placement, kernel, files)]
        trainer = make_run_trainer(settled, placement, cluster, files, ours, extras)
        stack.callback(finish_wandb, trainer)
        ckpt_path = start.resumed.path if start.resumed else None
        try:
            with explained_failures(data), writing(run.folder):
                trainer.fit(model, data, ckpt_path=ckpt_path, weights_only=True)
        except Stopped:
            trainer.profiler.describe()  # type: ignore[attr-defined]
            show_how_to_resume(settings, run, trainer.global_step)
            raise
        if cluster.rank == 0:
            summary = files.write(final_status(trainer, record))
            show_result(settled, summary, files, is_out_of_time(trainer), has_curves=bool(trainer.loggers))
        return run


def _without_live_objects(overrides: Overrides) -> tuple[Overrides, Extras]:
    """Callbacks and loggers that are given as objects go straight to the Trainer, since a config cannot hold them."""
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


def _take_machine(settings: Settings, stack: ExitStack) -> tuple[str, Cluster]:
    """Choose the accelerator, join the other ranks and set the threads, until `stack` closes."""
    stack.enter_context(quiet_libraries())
    if not is_first_process():
        stack.enter_context(console.muted())
    accelerator = assembly.accelerator_for(settings)
    stack.enter_context(without_tf32())  # before the ranks start, at which Lightning reads its flags
    cluster = stack.enter_context(Cluster(accelerator, settings.trainer.devices, settings.trainer.num_nodes))
    ranks_sharing_cores = 1 if slurm.gives_each_task_its_cores() else cluster.local_size
    stack.enter_context(compute_settings(settings.run.threads, ranks_sharing_cores))
    return accelerator, cluster


def _weights_to_fine_tune(settings: Settings) -> StoredCheckpoint | None:
    if settings.run.init_from is None:
        return None
    runs = settings.root / settings.name
    return find_checkpoint(settings.run.init_from, runs, lambda: newest_run(runs))


def _inherited(settings: Settings, start: Start, weights: StoredCheckpoint | None) -> Settings:
    if weights is None:
        return settings
    if start.resumed:
        return inheritance.for_resume(settings, weights)
    settings = inheritance.for_fine_tuning(settings, weights)
    console.say(f"Starting a new run from the weights and scaler of {weights.path}.")
    return settings


def _settled(settings: Settings, cluster: Cluster) -> Settings:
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


def _warn_if_test_was_seen(data: StockDataModule) -> None:
    if data.samples.test_was_seen:
        seen_until = data.samples.fitted.seen_until
        console.warn(f"the starting weights saw data up to {seen_until}: scores before then look ahead.")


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
