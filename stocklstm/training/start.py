"""Where a `fit` starts from: nothing, the run that it continues, or another run's checkpoint."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.errors import UserError
from stocklstm.run_store.checkpoints import LAST, StoredCheckpoint, find_checkpoint, read_checkpoint, read_latest
from stocklstm.run_store.run import Run, new_run, rewind_events, write_lock
from stocklstm.storage import write_bytes, write_text
from stocklstm.training.callbacks.record import RunRecord, limits_in
from stocklstm.training.matching import matching_run


@dataclass(frozen=True)
class Start:
    run: Run | None = None  # the folder to continue in; None for a new one
    resumed: StoredCheckpoint | None = None


def find_start(settings: Settings, locks: ExitStack) -> Start:
    """Only a run's newest checkpoint continues it in place. An earlier one starts a new version, and loses nothing."""
    ckpt_path = settings.run.ckpt_path
    if ckpt_path is None:
        return Start()
    runs = settings.root / settings.name
    if ckpt_path == "last":
        run = matching_run(settings)
        if run is None:
            console.say(f"No checkpoint under {runs} yet: starting from the beginning.")
            return Start()
        return _continuing(run, locks)
    run = _run_named_by(Path(ckpt_path).expanduser())
    if run:
        return _continuing(run, locks)
    return Start(resumed=find_checkpoint(ckpt_path, runs, lambda: matching_run(settings)))


def _run_named_by(path: Path) -> Run | None:
    """The run whose folder or last.ckpt this is. None for any other file."""
    if path.is_dir():
        run = Run(path)
        if not _is_run_folder(run.folder):
            raise UserError(f"{path}: not a run folder. Give one such as runs/NAME/version_0.")
        return run
    folder = path.parent.parent
    if path.name == LAST and path.parent.name == "checkpoints" and _is_run_folder(folder):
        return Run(folder)
    return None


def _is_run_folder(folder: Path) -> bool:
    return (folder / "config.yaml").exists()


def _continuing(run: Run, locks: ExitStack) -> Start:
    locks.enter_context(write_lock(run.folder))
    saved = read_latest(run)
    if saved:
        return Start(run, saved)
    has_trained = run.best_checkpoint.exists() and (run.folder / "summary.json").exists()
    if has_trained and run.summary["status"] == "finished":
        fix = "Give --ckpt_path=best, or start a new run."
        raise UserError(f"{run.last_checkpoint}: missing, though the run finished. {fix}")
    console.say(f"No checkpoint under {run.folder} yet: starting from the beginning.")
    return Start(run)


def require_same_data(data: StockDataModule, saved: StoredCheckpoint) -> None:
    if not data.samples.is_new_data:
        return
    table = data.samples.table
    trained_on = saved.options["data.path"] or "the synthetic sample"
    raise UserError(
        f"{saved.path}: it was trained on other data: {trained_on} with fingerprint {saved.fitted.fingerprint}, "
        f"not {data.options.file_names} with {table.fingerprint} ({table.rows:,} rows). "
        "Give the same data and filters to resume, or fine-tune on this with --init_from."
    )


def restore_record(record: RunRecord, saved: StoredCheckpoint) -> None:
    """A run whose limit has been raised gets its full patience back."""
    assert saved.progress is not None
    record.restore(saved.progress, saved.step)
    if _is_extended(record, saved):
        record.progress.waits = 0


def announce_nothing_to_do(record: RunRecord, saved: StoredCheckpoint) -> None:
    _, most_steps = record.limits
    how = "stopped early" if record.out_of_patience else "finished"
    limit = "max_steps" if saved.step >= most_steps else "max_epochs"
    done = f"{len(record.progress.rows)} epochs and {saved.step:,} steps"
    console.say(f"This run has already {how}, after {done}: nothing to do.")
    console.say(f"To continue the finished run, raise --trainer.{limit}.")


def announce_resume(record: RunRecord, saved: StoredCheckpoint, changes: list[str]) -> None:
    console.say(f"Resuming from {saved.path} in epoch {record.progress.epoch}, after step {saved.step:,}.")
    if changes:
        console.item("Changed", "; ".join(changes))
    if _is_extended(record, saved):
        console.say("The run is now longer: the schedule is stretched to the new length and the patience is reset.")


def _is_extended(record: RunRecord, saved: StoredCheckpoint) -> bool:
    most_epochs, most_steps = record.limits
    epochs_before, steps_before = limits_in(saved.options)
    return most_epochs > epochs_before or most_steps > steps_before


def open_run(settings: Settings, start: Start, locks: ExitStack, has_trained: Callable[[], bool]) -> Run:
    """Make the folder ready for the first step."""
    if start.run:
        run = start.run
        _rewind(run, start.resumed)
    else:
        run = new_run(settings.root / _name_of_new_run(settings, start))
        locks.callback(_discard_if_unused, run, has_trained)
        locks.enter_context(write_lock(run.folder))
    write_text(run.folder / "config.yaml", settings.as_yaml())
    return run


def _rewind(run: Run, saved: StoredCheckpoint | None) -> None:
    """Put the folder back to how it was at the checkpoint."""
    rewind_events(run.folder, saved.event_sizes if saved else {})
    last = run.last_checkpoint
    if saved and saved.path != last and last.exists():
        last.replace(last.with_suffix(".damaged"))  # or the next save would copy it over the good previous.ckpt


def _name_of_new_run(settings: Settings, start: Start) -> str:
    """A run that continues an earlier checkpoint is a new version of that checkpoint's run, unless it is named."""
    if start.resumed and not settings.run.name and not settings.is_dev_run:
        folder = start.resumed.path.resolve().parent.parent
        if folder.name.startswith("version_") and _is_run_folder(folder):
            return folder.parent.name
    return settings.name


def _discard_if_unused(run: Run, has_trained: Callable[[], bool]) -> None:
    """Remove a new folder if its run never trained, or --ckpt_path=last would find it and not the real run."""
    has_files = run.last_checkpoint.parent.exists() or (run.folder / "summary.json").exists()
    if not has_trained() and not has_files:
        shutil.rmtree(run.folder, ignore_errors=True)


def bring_best(saved: StoredCheckpoint, run: Run, best: dict[str, float] | None) -> dict[str, float] | None:
    """A new version takes over the best checkpoint so far. If that is gone, it has no best yet."""
    if best is None:
        return None
    for path in (saved.path, saved.path.with_name(run.best_checkpoint.name)):
        if path.exists() and read_checkpoint(path).step == best["step"]:
            write_bytes(run.best_checkpoint, path.read_bytes())
            return best
    return None
