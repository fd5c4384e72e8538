"""Where a `fit` starts from: nothing, the run that it continues, or another run's checkpoint."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import write_bytes, write_text
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import tell_of_reading
from stocklstm.runs.checkpoints import LAST, StoredCheckpoint, find_checkpoint, read_checkpoint, read_latest
from stocklstm.runs.run import Run, new_run, newest_run, rewind_events, write_lock
from stocklstm.training.inheritance import matching_run


def find_start(settings: Settings, locks: ExitStack) -> tuple[Run | None, StoredCheckpoint | None]:
    """Return the run to continue in place, which it locks, and the checkpoint to resume from. Either may be None.

    Only a run's newest checkpoint continues it in place. An earlier one starts a new version, and loses nothing.
    """
    ckpt_path = settings.run.ckpt_path
    if ckpt_path is None:
        return None, None
    runs = settings.root / settings.name
    if ckpt_path == "last":
        run = matching_run(settings)
        if run is None:
            console.say(f"No checkpoint under {runs} yet: starting from the beginning.")
            return None, None
    else:
        run = _run_named_by(Path(ckpt_path).expanduser())
        if run is None:
            return None, find_checkpoint(ckpt_path, runs, lambda: matching_run(settings))
    locks.enter_context(write_lock(run.folder))
    return run, _checkpoint_to_continue(run)


def _run_named_by(path: Path) -> Run | None:
    """Return the run whose folder or last.ckpt this is, or None for any other file."""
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


def _checkpoint_to_continue(run: Run) -> StoredCheckpoint | None:
    saved = read_latest(run)
    if saved:
        return saved
    has_trained = run.best_checkpoint.exists() and (run.folder / "summary.json").exists()
    if has_trained and run.summary["status"] == "finished":
        fix = "Give --ckpt_path=best, or start a new run."
        raise UserError(f"{run.last_checkpoint}: missing, though the run finished. {fix}")
    console.say(f"No checkpoint under {run.folder} yet: starting from the beginning.")
    return None


def weights_to_fine_tune(settings: Settings) -> StoredCheckpoint | None:
    if settings.run.init_from is None:
        return None
    runs = settings.root / settings.name
    return find_checkpoint(settings.run.init_from, runs, lambda: newest_run(runs))


def require_same_data(data: StockDataModule, saved: StoredCheckpoint) -> None:
    """Refuse to resume on a file that has changed. A change in our reading of it is only told."""
    if not data.samples.is_new_data:
        tell_of_reading(data.samples, saved.fitted)
        return
    table = data.samples.table
    trained_on = saved.options["data.path"] or "the synthetic sample"
    raise UserError(
        f"{saved.path}: it was trained on other data: {trained_on} with fingerprint {saved.fitted.fingerprint}, "
        f"not {data.options.file_names} with {table.fingerprint} ({table.rows:,} rows). "
        "Give the same data and filters to resume, or fine-tune on this with --init_from."
    )


def open_run(
    settings: Settings,
    run: Run | None,
    resumed: StoredCheckpoint | None,
    locks: ExitStack,
    has_trained: Callable[[], bool],
) -> Run:
    """Make the folder ready for the first step: rewind the run that is continued, or else make and lock a new one."""
    if run:
        _rewind(run, resumed)
    else:
        run = new_run(settings.root / _name_of_new_run(settings, resumed))
        locks.callback(_discard_if_unused, run, has_trained)
        locks.enter_context(write_lock(run.folder))
    inputs.continue_in(run.folder)
    inputs.declare_outputs([run.folder / "metrics.csv"], "Keep the runs elsewhere, with --trainer.default_root_dir.")
    write_text(run.folder / "config.yaml", settings.as_yaml())
    return run


def _rewind(run: Run, saved: StoredCheckpoint | None) -> None:
    """Put the folder back to how it was at the checkpoint."""
    rewind_events(run.folder, saved.event_sizes if saved else {})
    last = run.last_checkpoint
    if saved and saved.path != last and last.exists():
        last.replace(last.with_suffix(".damaged"))  # or the next save would copy it over the good previous.ckpt


def _name_of_new_run(settings: Settings, resumed: StoredCheckpoint | None) -> str:
    """Return the new run's name. Unless one is given, a resume becomes a new version of its checkpoint's run."""
    if resumed and not settings.run.name and not settings.is_dev_run:
        folder = resumed.path.resolve().parent.parent
        if folder.name.startswith("version_") and _is_run_folder(folder):
            return folder.parent.name
    return settings.name


def _discard_if_unused(run: Run, has_trained: Callable[[], bool]) -> None:
    """Remove a new folder if its run never trained, or --ckpt_path=last would find it and not the real run."""
    has_files = run.last_checkpoint.parent.exists() or (run.folder / "summary.json").exists()
    if not has_trained() and not has_files:
        shutil.rmtree(run.folder, ignore_errors=True)


def bring_best(saved: StoredCheckpoint, run: Run, best: dict[str, float] | None) -> dict[str, float] | None:
    """Copy the best checkpoint so far into a new version. Return `best`, or None if that checkpoint is gone."""
    if best is None:
        return None
    for path in (saved.path, saved.path.with_name(run.best_checkpoint.name)):
        if path.exists() and read_checkpoint(path).step == best["step"]:
            write_bytes(run.best_checkpoint, path.read_bytes())
            return best
    return None
