"""Choose the samples on which a run may be judged: those that had no part in shaping its weights."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stocklstm.data.module import StockDataModule
from stocklstm.data.table import FEATURE_FILE, Table
from stocklstm.errors import UserError
from stocklstm.run_store.run import Run
from stocklstm.training.trained import Trained

_LONGEST_CLOSURE_DAYS = 4  # a weekend with a holiday on each side


@dataclass(frozen=True)
class Unseen:
    """The samples that a run may be judged on."""

    end_rows: np.ndarray
    has_training_rows: bool  # the file is the one that was trained on, perhaps with more columns
    notes: list[str]


def unseen_samples(run: Run, trained: Trained, start: str | None) -> Unseen:
    """On the run's own data, its test period. On another file, all windows from `start`, which must be unseen."""
    samples = trained.data.samples
    table = samples.table
    if not table.dates or not trained.saved.fitted.seen_until:
        raise UserError(f"{table.source}: a report needs dates, in training too. Name them with --data.date_column.")
    if samples.is_new_data and not _has_same_rows(table, run):
        return _of_other_file(trained, start)
    return _of_test_period(run, trained)


def training_data(trained: Trained, unseen: Unseen) -> StockDataModule | None:
    """What the model learnt from, for the baselines to learn from too. None if it has changed or gone."""
    data = trained.data
    saved = trained.saved
    if not data.samples.is_new_data:
        return data
    reading = data.options.as_dict() if unseen.has_training_rows else saved.data["options"]
    options = {**reading, **saved.fitted.dates, "cache_dir": data.options.cache_dir}
    with suppress(UserError):
        training = StockDataModule(**options)
        training.use_fitted_state(saved.data)
        is_unchanged = not training.load().is_new_data
        if is_unchanged or unseen.has_training_rows:
            return training
    return None


def _of_test_period(run: Run, trained: Trained) -> Unseen:
    samples = trained.data.samples
    fitted = trained.saved.fitted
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
    notes = []
    if samples.is_new_data:
        notes.append(f"The rows are the run's, but {samples.options.file_names} has changed since training.")
    elif samples.dates != fitted.dates:
        raise UserError(f"{run.folder}: its split dates cannot change. To judge fewer dates, use --start and --end.")
    end_rows = samples.all_end_rows(test_start, fitted.dates["test_end"], labelled=True)
    return Unseen(end_rows, has_training_rows=True, notes=notes)


def _of_other_file(trained: Trained, start: str | None) -> Unseen:
    samples = trained.data.samples
    fitted = trained.saved.fitted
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

    overlaps = _overlaps_training_labels(trained, day, first_unseen_day)
    if overlaps.any() and not overlaps.all():
        note = f"{overlaps.sum():,} samples are left out, since their labels overlap the last of training."
        return Unseen(end_rows[~overlaps], has_training_rows=False, notes=[note])
    return Unseen(end_rows, has_training_rows=False, notes=[])


def _overlaps_training_labels(trained: Trained, day: np.ndarray, first_unseen_day: int) -> np.ndarray:
    """For each window's last day, whether its label shares days with one that was trained on.

    That happens after training on a whole feature file, whose last labels reach past its last date.
    """
    samples = trained.data.samples
    fitted = trained.saved.fitted
    table = samples.table
    learnt_last_labels = fitted.kind == FEATURE_FILE and not fitted.dates["test_start"]
    days_between_files = (table.calendar[first_unseen_day] - np.datetime64(fitted.seen_until)).astype(int)
    reach_in_days = table.horizon * table.period.calendar_days + _LONGEST_CLOSURE_DAYS
    if not learnt_last_labels or days_between_files > reach_in_days:
        return np.zeros(len(day), bool)
    last_label_ends = first_unseen_day - 1 + table.horizon
    return day + samples.options.label_lag < last_label_ends


def _has_same_rows(table: Table, run: Run) -> bool:
    """A file that has only gained a column has another fingerprint, but the same stocks and dates."""
    assert table.dates
    then = run.summary["data"]
    now = {"rows": table.rows, "stocks": len(table.ids), "first_date": table.dates[0], "last_date": table.dates[-1]}
    return all(then[key] == value for key, value in now.items())
