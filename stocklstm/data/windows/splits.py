"""Find the valid windows, and assign each to training, validation or the test.

A window is identified by its end row.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.config.options import DATE_KEYS, DataOptions
from stocklstm.ingest.table import NO_LABEL, Table

# The status of the window that ends on a row. They rise, so that `status >= OUTSIDE` finds all that have a label.
NO_WINDOW = 0
UNLABELLED = 1
OUTSIDE = 2  # it has a label, but is purged or lies in no period
TRAIN = 3
VAL = 4
TEST = 5
PERIODS = {"train": TRAIN, "val": VAL, "test": TEST}

# By default, validation and the test start this many percent into the dates.
_VAL_START_PERCENT = 70
_TEST_START_PERCENT = 85
_CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Split:
    """The periods' bounds, as days of the table's calendar. Each ends where the next begins, less the purge."""

    train_start: int
    val_start: int
    test_start: int
    stop: int  # the day after the test's last
    train_stop: int  # `val_start` less the purge, which keeps a training label from reaching into validation
    val_stop: int  # `test_start` less the purge


def split_dates(table: Table, options: DataOptions) -> dict[str, str | None]:
    """Return the options' split dates, with the defaults filled in."""
    dates: dict[str, str | None] = {key: getattr(options, key) for key in DATE_KEYS}
    if options.split == "none":
        return dates
    if not table.dates:
        fix = "Name it with --data.date_column, or set --data.split=none."
        raise UserError(f"{table.source}: no date column to split by. {fix}")

    first = table.day_from(options.train_start) if options.train_start else 0
    stop = table.day_after(options.test_end) if options.test_end else len(table.dates)
    if options.split == "live":
        return dates | {"val_start": options.val_start or _date_between(table, first, stop, _TEST_START_PERCENT / 100)}
    if not options.val_start and options.test_start:
        share = _VAL_START_PERCENT / _TEST_START_PERCENT
        dates["val_start"] = _date_between(table, first, table.day_from(options.test_start), share)
    elif not options.val_start:
        dates["val_start"] = _date_between(table, first, stop, _VAL_START_PERCENT / 100)
    if not options.test_start:
        share = (_TEST_START_PERCENT - _VAL_START_PERCENT) / (100 - _VAL_START_PERCENT)
        dates["test_start"] = _date_between(table, table.day_from(dates["val_start"]), stop, share)
    return dates


def _date_between(table: Table, start: int, stop: int, share: float) -> str:
    day = start + int((stop - start) * share)
    return str(table.calendar[min(day, len(table.calendar) - 1)])


def locate_split(table: Table, dates: dict[str, str | None], label_lag: int) -> Split:
    """Find the split's days in the calendar. A period without a start is empty, and nothing is purged before it."""
    days = len(table.calendar)
    purge = label_lag + table.horizon
    val_start = table.day_from(dates["val_start"]) if dates["val_start"] else days
    test_start = table.day_from(dates["test_start"]) if dates["test_start"] else days
    return Split(
        train_start=table.day_from(dates["train_start"]) if dates["train_start"] else 0,
        val_start=val_start,
        test_start=test_start,
        stop=table.day_after(dates["test_end"]) if dates["test_end"] else days,
        train_stop=max(0, val_start - purge) if dates["val_start"] else days,
        val_stop=max(0, test_start - purge) if dates["test_start"] else days,
    )


def assign_windows(table: Table, options: DataOptions, split: Split) -> np.ndarray:
    """Return the status of the window that ends on each row: one of the constants above, such as TRAIN."""
    status = np.empty(table.rows, np.uint8)
    is_open_day = _days_open_to_all(table, options, split)
    stock_rows = np.diff(table.stock_starts)
    for stocks in stock_groups(table):
        rows = slice(table.stock_starts[stocks.start], table.stock_starts[stocks.stop])
        status[rows] = _status_in_group(table, table.index[rows], stock_rows[stocks], options, split, is_open_day)
    return status


def _days_open_to_all(table: Table, options: DataOptions, split: Split) -> np.ndarray:
    """Mark the days on which a stock that is not eligible has a window too."""
    is_open = np.zeros(len(table.calendar), bool)
    if options.train_on == "eligible":
        return is_open
    is_open[split.train_start : split.train_stop] = True
    if "rank" in (options.target, options.scaling):  # its ranks are its places among the eligible, so it needs some
        has_ranks = np.bincount(table.index["day"][table.index["eligible"]], minlength=len(is_open)) > 1
        is_open &= has_ranks & _shifted(has_ranks, options.label_lag)
    return is_open


def stock_groups(table: Table) -> list[slice]:
    """Divide the stocks into groups of about a million rows, so that work on each row needs little memory."""
    group_of_stock = table.stock_starts[:-1] // _CHUNK_ROWS
    _, first_stocks = np.unique(group_of_stock, return_index=True)
    return [slice(start, stop) for start, stop in pairwise([*first_stocks, len(table.ids)])]


def _status_in_group(
    table: Table, index: np.ndarray, stock_rows: np.ndarray, options: DataOptions, split: Split, is_open_day: np.ndarray
) -> np.ndarray:
    lag = options.label_lag
    day = index["day"].copy()  # contiguous, since it is read many times
    stock_starts = np.cumsum(stock_rows) - stock_rows
    rows_before = np.arange(len(index)) - np.repeat(stock_starts, stock_rows)  # within the row's own stock
    may_end_window = index["eligible"] | (index["traded"] & is_open_day[day])
    has_window = may_end_window & (rows_before >= options.look_back - 1)
    has_label_row = rows_before + lag < np.repeat(stock_rows, stock_rows)
    has_label = has_label_row & (_shifted(index["label"], lag) != NO_LABEL)

    if options.max_gap is not None:
        # A running count of the market days without a trade. Its rise over a window is the window's gap.
        missed = table.clock[day] - np.cumsum(index["traded"])
        # The count just before the window's first row, so that an untraded first row is part of the gap.
        missed_before_window = _shifted(missed - ~index["traded"], 1 - options.look_back)
        has_window &= missed - missed_before_window <= options.max_gap
        has_label &= _shifted(missed, lag) - missed_before_window <= options.max_gap

    # After a trading halt, a label begins or ends later than usual. The purge must allow for that.
    day_for_purge = np.maximum(day, _shifted(day + index["overrun"], lag) - lag)
    is_before_purge = (day < split.train_stop) | ((day >= split.val_start) & (day < split.val_stop))
    status = np.full(len(index), OUTSIDE, np.uint8)
    status[(day >= split.train_start) & (day_for_purge < split.train_stop)] = TRAIN
    status[(day >= split.val_start) & (day_for_purge < split.val_stop)] = VAL
    status[(day >= split.test_start) & (day < split.stop)] = TEST
    # Such a label is purged, but its window stays: nobody knew of the halt on its day, so a strategy may hold it.
    status[is_before_purge & (day >= split.train_start) & (status == OUTSIDE)] = UNLABELLED
    status[~has_label] = UNLABELLED
    status[~has_window] = NO_WINDOW
    return status


def _shifted(values: np.ndarray, ahead: int) -> np.ndarray:
    """Return the value `ahead` rows later. Past a stock's ends it is another's, but such rows have no sample."""
    return np.roll(values, -ahead)


def lowest_usable_status(labelled: bool) -> int:
    return OUTSIDE if labelled else UNLABELLED


def require_windows(table: Table, options: DataOptions, status: np.ndarray, labelled: bool = True) -> None:
    """Refuse a table that has no window at all, or none with a label, and say why."""
    if status.max() >= lowest_usable_status(labelled):
        return
    needed_rows = options.look_back + (options.label_lag if labelled else 0)
    if max(table.stock_rows) < needed_rows:
        cause = f"a sample needs {needed_rows} rows of one stock, and the longest stock has {max(table.stock_rows)}"
        fix = "Lower --data.look_back, or check that --data.id_column names the stock."
    elif not table.index["eligible"].any():
        cause = "no row has a price or return and passes the filters"
        fix = "Loosen the filters."
    elif labelled and (table.index["label"] == NO_LABEL).all():
        cause = "no row has a label"
        fix = "Check the label column. For prices, a date needs --data.quantiles stocks; else set --data.thresholds."
    else:
        cause = f"each window lacks a label or misses over {table.period.count(options.max_gap or 0)}"
        fix = "Raise --data.max_gap or lower --data.look_back."
    raise UserError(f"{table.source}: no window to use: {cause}. {fix}")


def empty_period(table: Table, options: DataOptions, dates: dict[str, str | None], period: str) -> UserError:
    """Return the error for a period that holds no sample."""
    name = {"train": "training", "val": "validation", "test": "test"}[period]
    if options.split == "none" or (options.split, period) == ("live", "test"):
        fix = "Give --data.split=date and its dates."
        return UserError(f"{table.source}: no {name} period, as data.split is {options.split}. {fix}")
    test = f" and the test on {dates['test_start']}" if dates["test_start"] else ""
    return UserError(
        f"{table.source}: the {name} period holds no sample. The file runs from {table.calendar[0]} to "
        f"{table.calendar[-1]}, validation starts on {dates['val_start']}{test}. "
        f"A window takes {table.period.count(options.look_back)}, and {options.label_lag + table.horizon} are purged "
        "before each start. Move --data.val_start or --data.test_start, or train on everything with --data.split=none."
    )
