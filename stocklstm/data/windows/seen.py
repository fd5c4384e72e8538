"""Which days of a file a trained model has seen."""

import numpy as np

from stocklstm.data.table import FEATURE_FILE
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.samples import Samples

PERIOD_NAMES = ("train", "validation", "test", "new")  # the values of `period` in `predict`, from the most seen
SEEN_PERIODS = PERIOD_NAMES[:2]
_TRAIN, _VALIDATION, _TEST, _NEW = range(4)
_LONGEST_CLOSURE_DAYS = 4  # a weekend with a holiday on each side


def periods_by_day(samples: Samples, fitted: FittedData, last_date: str | None) -> np.ndarray:
    """For each day of the calendar, a place in `PERIOD_NAMES`. `last_date` is that of the data that was trained on.

    A day that was purged, or that lies before training, is no test of the model. It counts with the seen ones.
    """
    table = samples.table
    days = np.arange(len(table.calendar))
    if not table.dates or not fitted.seen_until:
        return np.full(len(days), _NEW if samples.is_new_data else _TRAIN)
    periods = np.full(len(days), _NEW)
    dates = fitted.dates
    test_end = dates["test_end"] or (last_date if samples.is_new_data else table.dates[-1])
    if dates["test_start"] and test_end:
        periods[: table.day_after(test_end)] = _TEST
    periods[: table.day_after(fitted.seen_until)] = _TRAIN
    if dates["val_start"] and dates["test_start"]:
        periods[table.day_from(dates["val_start"]) : table.day_from(dates["test_start"])] = _VALIDATION
    periods[(periods == _NEW) & overlaps_training_labels(samples, fitted, days)] = _TRAIN
    return periods


def overlaps_training_labels(samples: Samples, fitted: FittedData, day: np.ndarray) -> np.ndarray:
    """For each window's last day, whether its label shares days with one that was trained on.

    That happens after training on a whole feature file, whose last labels reach past its last date.
    """
    table = samples.table
    first_unseen_day = table.day_after(fitted.seen_until)
    learnt_last_labels = fitted.kind == FEATURE_FILE and not fitted.dates["test_start"]
    if not learnt_last_labels or first_unseen_day == len(table.calendar):
        return np.zeros(len(day), bool)
    days_between_files = (table.calendar[first_unseen_day] - np.datetime64(fitted.seen_until)).astype(int)
    if days_between_files > table.horizon * table.period.calendar_days + _LONGEST_CLOSURE_DAYS:
        return np.zeros(len(day), bool)
    last_label_ends = first_unseen_day - 1 + table.horizon
    return day + samples.options.label_lag < last_label_ends
