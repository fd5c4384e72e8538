"""Choose the dates on which a run may be judged: those that had no part in shaping its weights."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.config.options import DataOptions, ReadingOptions
from stocklstm.data.windows.samples import Samples, overlaps_training_labels
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.run import Run

Dates = tuple[str | None, str | None, list[str]]  # the first and the last, or None for no limit, and notes on them


def is_training_file(samples: Samples, trained_on: dict[str, Any]) -> bool:
    """Tell whether this is the file that `trained_on`, the `data` of a run's summary, describes.

    A file that has only gained a column counts too. It has another fingerprint, but the same stocks and dates.
    """
    table = samples.table
    if not samples.is_new_data:
        return True
    if not table.dates:
        return False
    now = {"rows": table.rows, "stocks": len(table.ids), "first_date": table.dates[0], "last_date": table.dates[-1]}
    return all(trained_on[key] == value for key, value in now.items())


def unseen_dates(run: Run, saved: StoredCheckpoint, samples: Samples, is_own_file: bool, start: str | None) -> Dates:
    """Return the run's test period on its own file, and on another all dates from `start`. Refuse any that it saw."""
    table = samples.table
    if not table.dates or not saved.fitted.seen_until:
        fix = "Name them with --data.date_column, and train again."
        raise UserError(f"{table.source}: a report needs dates, in training too. {fix}")
    return _of_test_period(run, saved, samples) if is_own_file else _of_other_file(saved, samples, start)


def training_samples(samples: Samples, saved: StoredCheckpoint, trained_on: dict[str, Any]) -> Samples | None:
    """Return the run's training samples, on which the baselines are fitted.

    It is None if their file has gone, or has changed by more than later dates.
    """
    if not samples.is_new_data:
        return samples
    is_own_file = is_training_file(samples, trained_on)
    reading = samples.options.as_dict() if is_own_file else saved.data["options"]
    with suppress(UserError):
        options = DataOptions(**{**reading, **saved.fitted.dates, "cache_dir": samples.options.cache_dir})
        training = Samples(options, saved.fitted)
        if not training.is_new_data or is_own_file:
            return training
        if _has_only_grown(training, trained_on) and saved.fitted.dates["val_start"]:
            first_unseen = str(np.datetime64(saved.fitted.seen_until) + 1)
            return Samples(replace(options, split="date", test_start=first_unseen), saved.fitted)
    return None


def _has_only_grown(samples: Samples, trained_on: dict[str, Any]) -> bool:
    table = samples.table
    if not table.dates or table.dates[0] != trained_on["first_date"] or table.dates[-1] <= trained_on["last_date"]:
        return False
    return bool(np.count_nonzero(table.index["day"] < table.day_after(trained_on["last_date"])) == trained_on["rows"])


def what_has_changed(samples: Samples, saved: StoredCheckpoint) -> str:
    """Say why the table is not the one that was trained on. The file is blamed only if no option can be."""
    now = samples.options.by_key()
    changed = [key for key in ReadingOptions.declared() if now[key] != saved.options[key]]
    if changed:
        return f"it is read with another {' and '.join(changed)} than in training"
    return f"{samples.options.file_names} has changed since training"


def _of_test_period(run: Run, saved: StoredCheckpoint, samples: Samples) -> Dates:
    fitted = saved.fitted
    test_start = fitted.dates["test_start"]
    if not test_start:
        raise UserError(
            f"{run.folder}: it was trained on all of this data, so it has no test period. "
            "Add later dates to the file or give them with --data.path, or train with --data.split=date."
        )
    if fitted.seen_until >= test_start:
        raise UserError(
            f"{run.folder}: it began from weights that saw data up to {fitted.seen_until}, so its test period, "
            f"from {test_start}, is not out of sample. Train again with a later --data.test_start."
        )
    notes = [f"The rows are the run's, but {what_has_changed(samples, saved)}."] if samples.is_new_data else []
    return test_start, fitted.dates["test_end"], notes


def _of_other_file(saved: StoredCheckpoint, samples: Samples, start: str | None) -> Dates:
    fitted = saved.fitted
    table = samples.table
    first_unseen_day = table.day_after(fitted.seen_until)
    if saved.options["data.split"] == "live" and not start and first_unseen_day < len(table.calendar):
        start = str(table.calendar[first_unseen_day])
    day = table.index["day"][samples.all_end_rows(start, labelled=True)]
    if day.min() < first_unseen_day:
        if day.max() >= first_unseen_day:
            fix = f"Add --start={table.calendar[first_unseen_day]}."
        else:
            fix = "Give a file of later dates."
        raise UserError(
            f"{table.source}: it is not the file that the run was trained on (fingerprint {fitted.fingerprint}). "
            f"Its windows begin on {table.calendar[day.min()]}, but the run saw dates up to {fitted.seen_until}. {fix}"
        )

    notes = []
    overlaps = overlaps_training_labels(samples, fitted, day)
    if overlaps.any() and not overlaps.all():
        notes.append(f"{overlaps.sum():,} samples are left out, since their labels overlap the last of training.")
        start = str(table.calendar[day[~overlaps].min()])
    return start, None, notes
