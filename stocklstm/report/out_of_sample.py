"""Choose the samples on which a run may be judged: those that had no part in shaping its weights."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.config.options import DataOptions, ReadingOptions
from stocklstm.data.overview import short_history_warning
from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.seen import overlaps_training_labels
from stocklstm.errors import UserError
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.run_store.run import Run


@dataclass(frozen=True)
class Unseen:
    """The samples that a run may be judged on."""

    end_rows: Callable[[], np.ndarray]  # worked out only if the predictions were not kept
    has_training_rows: bool  # the file is the one that was trained on, perhaps with more columns
    notes: list[str]
    start: str | None = None  # the first date that was asked for in another file


def unseen_samples(run: Run, saved: StoredCheckpoint, samples: Samples, start: str | None) -> Unseen:
    """On the run's own data, its test period. On another file, all windows from `start`, which must be unseen."""
    table = samples.table
    if not table.dates or not saved.fitted.seen_until:
        raise UserError(f"{table.source}: a report needs dates, in training too. Name them with --data.date_column.")
    if samples.is_new_data and not _has_same_rows(table, run):
        return _of_other_file(saved, samples, start)
    return _of_test_period(run, saved, samples)


def training_samples(samples: Samples, saved: StoredCheckpoint, unseen: Unseen) -> Samples | None:
    """What the model learnt from, for the baselines to learn from too. None if it has changed or gone."""
    if not samples.is_new_data:
        return samples
    reading = samples.options.as_dict() if unseen.has_training_rows else saved.data["options"]
    with suppress(UserError):
        options = DataOptions(**{**reading, **saved.fitted.dates, "cache_dir": samples.options.cache_dir})
        training = Samples(options, saved.fitted, same_file=options.path == saved.data["options"]["path"])
        if not training.is_new_data or unseen.has_training_rows:
            return training
    return None


def what_has_changed(samples: Samples, saved: StoredCheckpoint) -> str:
    """Why the table is not the one that was trained on. The file is blamed only if no option can be."""
    now = samples.options.by_key()
    changed = [key for key in ReadingOptions.declared() if now[key] != saved.options[key]]
    if changed:
        return f"it is read with another {' and '.join(changed)} than in training"
    return f"{samples.options.file_names} has changed since training"


def _of_test_period(run: Run, saved: StoredCheckpoint, samples: Samples) -> Unseen:
    fitted = saved.fitted
    test_start = fitted.dates["test_start"]
    if not test_start:
        raise UserError(
            f"{run.folder}: it was trained on all of this data, so it has no test period. "
            "Give a file of later dates with --data.path, or train with --data.split=date."
        )
    if fitted.seen_until >= test_start:
        raise UserError(
            f"{run.folder}: it began from weights that saw data up to {fitted.seen_until}, so its test period, "
            f"from {test_start}, is not out of sample. Train again with a later --data.test_start."
        )
    notes = [f"The rows are the run's, but {what_has_changed(samples, saved)}."] if samples.is_new_data else []
    end_rows = partial(samples.all_end_rows, test_start, fitted.dates["test_end"], labelled=True)
    return Unseen(end_rows, has_training_rows=True, notes=notes)


def _of_other_file(saved: StoredCheckpoint, samples: Samples, start: str | None) -> Unseen:
    fitted = saved.fitted
    table = samples.table
    end_rows = samples.all_end_rows(start, labelled=True)
    day = table.index["day"][end_rows]
    first_unseen_day = table.day_after(fitted.seen_until)
    if day.min() < first_unseen_day:
        if day.max() >= first_unseen_day:
            fix = f"Add --start={table.calendar[first_unseen_day]}."
        else:
            fix = "Give a file of later dates."
        raise UserError(
            f"{table.source}: it is not the file that the run was trained on (fingerprint {fitted.fingerprint}). "
            f"Its windows begin on {table.calendar[day.min()]}, but the run saw dates up to {fitted.seen_until}. {fix}"
        )

    short_history = short_history_warning(samples, fitted, int(day.min()))
    notes = [short_history] if short_history else []
    overlaps = overlaps_training_labels(samples, fitted, day)
    if overlaps.any() and not overlaps.all():
        notes.append(f"{overlaps.sum():,} samples are left out, since their labels overlap the last of training.")
        end_rows = end_rows[~overlaps]
    return Unseen(lambda: end_rows, has_training_rows=False, notes=notes, start=start)


def _has_same_rows(table: Table, run: Run) -> bool:
    """A file that has only gained a column has another fingerprint, but the same stocks and dates."""
    assert table.dates
    then = run.summary["data"]
    now = {"rows": table.rows, "stocks": len(table.ids), "first_date": table.dates[0], "last_date": table.dates[-1]}
    return all(then[key] == value for key, value in now.items())
