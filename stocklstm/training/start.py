"""Where a `fit` starts from: nothing, the run that it continues, or another run's checkpoint."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from stocklstm import console
from stocklstm.config.parser import Config
from stocklstm.data.module import StockDataModule
from stocklstm.errors import UserError
from stocklstm.run_store.checkpoints import LAST, StoredCheckpoint, find_checkpoint, read_checkpoint, read_latest
from stocklstm.run_store.run import Run, find_run, new_run, rewind_events, write_lock
from stocklstm.storage import write_bytes, write_text
from stocklstm.training.callbacks.record import RunRecord, limits_in
from stocklstm.training.matching import matching_run


@dataclass(frozen=True)
class Start:
    run: Run | None = None  # the folder to continue in; None for a new one
    resumed: StoredCheckpoint | None = None


def find_start(config: Config, locks: ExitStack) -> Start:
    """Only a run's newest checkpoint continues it in place. An earlier one starts a new version, and loses nothing."""
    ckpt_path, runs = config.run.ckpt_path, config.root / config.name
    if ckpt_path is None:
        return Start()
    path = Path(ckpt_path).expanduser()
    if ckpt_path == "last":
        run = matching_run(config)
    elif path.is_dir():
        run = find_run(path)
    elif path.name == LAST and path.parent.name == "checkpoints" and (path.parent.parent / "config.yaml").exists():
        run = Run(path.parent.parent)
    else:
        return Start(None, find_checkpoint(ckpt_path, runs, lambda: matching_run(config)))
    if path.is_dir() and ckpt_path != "last" and run and not (run.folder / "config.yaml").exists():
        raise UserError(f"{path}: not a run folder. Give one such as runs/NAME/version_0.")
    if run:
        locks.enter_context(write_lock(run.folder))
    saved = read_latest(run) if run else None
    has_trained = run and run.best_checkpoint.exists() and (run.folder / "summary.json").exists()
    if run and saved is None and has_trained and run.summary["status"] == "finished":
        fix = "Give --ckpt_path=best, or start a new run."
        raise UserError(f"{run.last_checkpoint}: missing, though the run finished. {fix}")
    if saved is None:
        console.say(f"No checkpoint under {run.folder if run else runs} yet: starting from the beginning.")
    return Start(run, saved)


def require_same_data(data: StockDataModule, saved: StoredCheckpoint) -> None:
    table, before = data.samples.table, saved.data["options"]["path"] or "the synthetic sample"
    if data.samples.is_new_data:
        raise UserError(
            f"{saved.path}: it was trained on other data: {before} with fingerprint {saved.fitted.fingerprint}, "
            f"not {data.options.file_names} with {table.fingerprint} ({table.rows:,} rows). "
            "Give the same data and filters to resume, or fine-tune on this with --init_from."
        )


def continues(record: RunRecord, saved: StoredCheckpoint, changes: list[str]) -> bool:
    """Restore the record and say what happens next. False if the run has nothing left to do."""
    assert saved.progress is not None
    now, before, step = record.limits, limits_in(saved.progress["options"]), saved.content["global_step"]
    record.restore(saved.progress, step)
    extended = now[0] > before[0] or now[1] > before[1]
    if extended:
        record.progress.waits = 0
    if record.is_complete(step):
        how = "stopped early" if record.out_of_patience else "finished"
        limit = "max_steps" if step >= now[1] else "max_epochs"
        done = f"{len(record.progress.rows)} epochs and {step:,} steps"
        console.say(f"This run has already {how}, after {done}: nothing to do.")
        console.say(f"To continue the finished run, raise --trainer.{limit}.")
        return False
    console.say(f"Resuming from {saved.path} in epoch {record.progress.epoch}, after step {step:,}.")
    if changes:
        console.item("Changed", "; ".join(changes))
    if extended:
        console.say("The run is now longer: the schedule is stretched to the new length and the patience is reset.")
    return True


def open_run(config: Config, start: Start, locks: ExitStack, has_trained: Callable[[], bool]) -> Run:
    """Make the folder ready for the first step."""
    run, saved = start.run or new_run(config.root / _name(config, start)), start.resumed
    if start.run is None:
        locks.callback(_discard_if_unused, run, has_trained)
        locks.enter_context(write_lock(run.folder))
    else:
        rewind_events(run.folder, saved.content["callbacks"].get("Saver", {}).get("events", {}) if saved else {})
        if saved and saved.path != run.last_checkpoint and run.last_checkpoint.exists():
            run.last_checkpoint.replace(run.last_checkpoint.with_suffix(".damaged"))  # keep it out of previous.ckpt
    write_text(run.folder / "config.yaml", config.as_yaml())
    return run


def _name(config: Config, start: Start) -> str:
    """A run that continues an earlier checkpoint is a new version of that checkpoint's run, unless it is named."""
    if start.resumed and not config.run.name and not config["trainer.fast_dev_run"]:
        folder = start.resumed.path.resolve().parent.parent
        if folder.name.startswith("version_") and (folder / "config.yaml").exists():
            return folder.parent.name
    return config.name


def _discard_if_unused(run: Run, has_trained: Callable[[], bool]) -> None:
    """Remove a new folder if its run never trained, or --ckpt_path=last would find it and not the real run."""
    has_files = run.last_checkpoint.parent.exists() or (run.folder / "summary.json").exists()
    if not has_trained() and not has_files:
        shutil.rmtree(run.folder, ignore_errors=True)


def bring_best(saved: StoredCheckpoint, run: Run, best: dict[str, float] | None) -> dict[str, float] | None:
    """A new version takes over the best checkpoint so far. If that is gone, it has no best yet."""
    for path in (saved.path, saved.path.with_name(run.best_checkpoint.name)):
        if best and path.exists() and read_checkpoint(path).content["global_step"] == best["step"]:
            write_bytes(run.best_checkpoint, path.read_bytes())
            return best
    return None
