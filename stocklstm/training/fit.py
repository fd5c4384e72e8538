"""Train: the body of `stocklstm fit` and `stocklstm.fit`."""

import random
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.loggers import Logger

from stocklstm import __version__, console
from stocklstm.config.files import flattened
from stocklstm.config.options import DEFAULT_EPOCHS
from stocklstm.config.parser import Config
from stocklstm.data.overview import data_facts, show_data
from stocklstm.data.windows.panel import load_panel
from stocklstm.errors import Stopped, UserError, require_in_range
from stocklstm.hardware import slurm
from stocklstm.hardware.cluster import Cluster, is_first_process
from stocklstm.hardware.machine import compute_settings
from stocklstm.run_store.checkpoints import StoredCheckpoint, find_checkpoint
from stocklstm.run_store.run import Run, newest_run
from stocklstm.storage import writing
from stocklstm.timing.display import timing_text
from stocklstm.timing.step_timer import StepTimer
from stocklstm.training import assembly, inheritance
from stocklstm.training.advice import advice_for
from stocklstm.training.arguments import ConfigSource, Overrides, arguments
from stocklstm.training.callbacks.announce import Announce
from stocklstm.training.callbacks.record import RunFiles, RunRecord
from stocklstm.training.callbacks.resume import ExactResume
from stocklstm.training.callbacks.saving import final_status, is_out_of_time
from stocklstm.training.failures import explained_failures
from stocklstm.training.log_filters import quiet_libraries
from stocklstm.training.start import Start, bring_best, continues, find_start, open_run, require_same_data
from stocklstm.training.trainer import finish_wandb, make_run_trainer


def fit(config: ConfigSource = None, overrides: Overrides = None) -> Run:
    """Do all that `stocklstm fit` does, and return the run.

    Args:
        config: A YAML file, the name of a shipped config such as "cpu", a list of those to stack, or a dict.
        overrides: Options by dotted key, as {"data.path": frame, "trainer.max_epochs": 2}, or command-line words.

    An interrupt saves the run, then raises KeyboardInterrupt. Pass {"ckpt_path": "last"} to continue it.
    """
    values, objects = flattened(dict(overrides)) if isinstance(overrides, Mapping) else {}, []
    for key in ("trainer.callbacks", "trainer.logger"):  # live objects cannot pass through a config
        if (items := assembly.as_list(values.get(key))) and all(isinstance(item, Callback | Logger) for item in items):
            objects += assembly.as_list(values.pop(key))
    with stops_as_interrupts():
        return train(Config(arguments(config, values if objects else overrides)), extras=objects)


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """For calls from Python: once the run is saved, a signal has its usual effect."""
    try:
        yield
    except Stopped as stop:
        slurm.requeue_after(stop.signal_number)
        number = stop.signal_number
        raise KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number) from None


def train(config: Config, since: float | None = None, extras: Sequence[Callback | Logger] = ()) -> Run:
    """`since` is the `time.perf_counter()` at which the command began. `extras` are added to the Trainer."""
    advice: dict[str, str] = {}
    timer = StepTimer(advice, config.run.trace_steps, report=False)
    timer.start(since)
    with ExitStack() as stack:
        stack.enter_context(quiet_libraries())
        if not is_first_process():
            stack.enter_context(console.muted())
        accelerator = assembly.accelerator_for(config)
        cluster = stack.enter_context(Cluster(accelerator, config["trainer.devices"], config["trainer.num_nodes"]))
        sharing_cores = 1 if slurm.gives_each_task_its_cores() else cluster.local_size
        stack.enter_context(compute_settings(config.run.threads, sharing_cores))

        start = cluster.from_first(lambda: find_start(config, stack))
        saved, changes = _inherit(config, start)
        seed = _settle_options(config, cluster)
        data = assembly.load_data(config, saved)
        if start.resumed:
            require_same_data(data, start.resumed)
        record = RunRecord({key: config[key] for key in inheritance.RUN_KEYS}, timer)
        if start.resumed and not continues(record, start.resumed, changes):
            return start.run or Run(start.resumed.path.parent.parent)

        data.samples.require_for_training()
        data_summary = data_facts(data.samples)
        show_data(data.samples, data_summary)
        if data.samples.test_was_seen:
            seen = data.samples.fitted.seen_until
            console.warn(f"the starting weights saw data up to {seen}: scores before then look ahead.")
        placement = assembly.placement_for(config, accelerator, data)
        load_panel(data.samples.table, data.samples.fitted.scaler, placement.dtype)  # now, while Ctrl-C still works
        seed_everything(seed, verbose=False)
        model = assembly.make_model(config, data, saved)
        if placement.precision == "64-true":  # Lightning widens the weights only after it has restored them
            model.double()
        k = data.labels_per_sequence
        most = placement.micro_batch_size(data, model, k)
        sequences = assembly.sequences_in_micro_batch(data.batch_size, k, most, cluster.size)
        kernel = assembly.prepare_kernel(model, placement, sequences)
        advice |= advice_for(data, accelerator)

        run = cluster.from_first(lambda: open_run(config, start, stack, lambda: timer.summary()["steps"] > 0))
        if saved and start.resumed and start.run is None:
            record.progress.best = cluster.from_first(lambda: bring_best(saved, run, record.progress.best))
        files = RunFiles(run, record, timer, {"stocklstm": __version__, "data": data_summary})
        ours = [ExactResume(record, seed), Announce(config, placement, kernel, files)]
        trainer = make_run_trainer(config, placement, cluster, files, [*ours, *extras])
        stack.callback(finish_wandb, trainer)
        try:
            with explained_failures(data), writing(run.folder):
                trainer.fit(model, data, ckpt_path=start.resumed.path if start.resumed else None, weights_only=True)
        except Stopped:
            trainer.profiler.describe()  # type: ignore[attr-defined]
            command = _resume_command(config, run)
            console.say(f"Stopped and saved after step {trainer.global_step:,}. To resume:\n  {command}")
            raise
        if cluster.rank == 0:
            _show_result(config, files.write(final_status(trainer, record)), files, is_out_of_time(trainer))
        return run


def _inherit(config: Config, start: Start) -> tuple[StoredCheckpoint | None, list[str]]:
    if start.resumed:
        return start.resumed, inheritance.inherit_for_resume(config, start.resumed)
    if config.run.init_from is None:
        return None, []
    runs = config.root / config.name
    saved = find_checkpoint(config.run.init_from, runs, lambda: newest_run(runs))
    inheritance.inherit_for_fine_tuning(config, saved)
    console.say(f"Starting a new run from the weights and scaler of {saved.path}.")
    return saved, []


def _settle_options(config: Config, cluster: Cluster) -> int:
    """Fill in what was left open, so that config.yaml repeats the run. Returns the seed."""
    if config["trainer.max_epochs"] is None:
        config["trainer.max_epochs"] = DEFAULT_EPOCHS if config["trainer.max_steps"] == -1 else -1
    for key in ("max_epochs", "max_steps"):
        if config[f"trainer.{key}"] != -1:
            require_in_range(f"trainer.{key}", config[f"trainer.{key}"], 1)
    if config["trainer.limit_train_batches"] == 0:
        raise UserError("--trainer.limit_train_batches is 0, which trains nothing. `stocklstm validate` only scores.")
    if isinstance(config["seed_everything"], bool):
        config["seed_everything"] = cluster.from_first(lambda: random.SystemRandom().randrange(2**32))
    return config["seed_everything"]


def _resume_command(config: Config, run: Run) -> str:
    kept, words = [], iter(config.args)
    for word in words:
        if word == "--ckpt_path":
            next(words, None)
        elif not word.startswith("--ckpt_path="):
            kept.append(word)
    is_newest = config.run.ckpt_path in (None, "last")
    checkpoint = "last" if is_newest else run.last_checkpoint
    return console.command_line("stocklstm", "fit", *kept, f"--ckpt_path={checkpoint}")


def _show_result(config: Config, summary: dict[str, Any], files: RunFiles, out_of_time: bool) -> None:
    if out_of_time and (config["trainer.min_epochs"] or config["trainer.min_steps"]):
        console.say("trainer.max_time does not end a run before it has reached trainer.min_epochs and min_steps.")
    if summary["status"] == "stopped":
        console.say("Stopped: trainer.max_time is used up. To continue, raise it and add --ckpt_path=last.")
    if files.record.out_of_patience:
        console.say(f"Stopped early: {config.run.patience} validations without a lower loss.")
    console.say(timing_text(summary))
    if (best := summary["best"])["val_loss"] is not None:
        console.item("Best", f"epoch {best['epoch']}, val_loss {best['val_loss']:.4f}")
    console.say(f"{'Saved':<11}{files.run.folder}")
    if config["trainer.logger"] is not False:
        console.say(f"{'Curves':<11}{console.command_line('tensorboard', '--logdir', config.root)}")
