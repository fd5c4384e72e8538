"""Which windows exist, and which period each belongs to. A window is identified by its end row."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stocklstm.config.options import DATE_KEYS, DataOptions
from stocklstm.data.table import NO_LABEL, Table
from stocklstm.errors import UserError

NO_WINDOW, UNLABELLED, OUTSIDE, TRAIN, VAL, TEST = range(6)
PERIODS = {"train": TRAIN, "val": VAL, "test": TEST}
_CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Split:
    """Days, as indices into the table's calendar. Each period ends where the next begins, less the purge."""

    train_start: int
    val_start: int
    test_start: int
    stop: int
    train_stop: int
    val_stop: int


def split_dates(table: Table, options: DataOptions) -> dict[str, str | None]:
    """The options' dates, with the defaults filled in."""
    dates: dict[str, str | None] = {key: getattr(options, key) for key in DATE_KEYS}
    if options.split == "none":
        return dates
    if not table.dates:
        fix = "Name it with --data.date_column, or set --data.split=none."
        raise UserError(f"{table.source}: no date column to split by. {fix}")
    first = table.day_from(options.train_start) if options.train_start else 0
    stop = table.day_after(options.test_end) if options.test_end else len(table.dates)

    def between(start: int, end: int, share: float) -> str:
        return str(table.calendar[min(start + int((end - start) * share), len(table.calendar) - 1)])

    if not options.val_start:
        end, share = (table.day_from(options.test_start), 70 / 85) if options.test_start else (stop, 0.7)
        dates["val_start"] = between(first, end, share)
    if not options.test_start:
        dates["test_start"] = between(table.day_from(dates["val_start"]), stop, 0.5)
    return dates


def locate_split(table: Table, dates: dict[str, str | None], label_lag: int) -> Split:
    days = len(table.calendar)
    val_start, test_start = (table.day_from(dates[key]) if dates[key] else days for key in ("val_start", "test_start"))
    purge = label_lag + table.horizon
    train_start = table.day_from(dates["train_start"]) if dates["train_start"] else 0
    stop = table.day_after(dates["test_end"]) if dates["test_end"] else days
    train_stop = max(0, val_start - purge) if dates["val_start"] else days
    val_stop = max(0, test_start - purge) if dates["test_start"] else days
    return Split(train_start, val_start, test_start, stop, train_stop, val_stop)


def assign_windows(table: Table, options: DataOptions, split: Split) -> np.ndarray:
    """For each row, the status of the window that ends on it: one of the constants above, such as TRAIN."""
    status = np.empty(table.rows, np.uint8)
    starts = table.stock_starts
    for stocks in stock_groups(table):
        rows = slice(starts[stocks.start], starts[stocks.stop])
        status[rows] = _assign(table, table.index[rows], np.diff(starts)[stocks], options, split)
    return status


def stock_groups(table: Table) -> list[slice]:
    """The stocks in groups of about a million rows, so that work on each row needs little memory."""
    firsts = np.unique(table.stock_starts[:-1] // _CHUNK_ROWS, return_index=True)[1]
    return [slice(*pair) for pair in pairwise([*firsts, len(table.ids)])]


def _assign(table: Table, index: np.ndarray, stock_rows: np.ndarray, options: DataOptions, split: Split) -> np.ndarray:
    look_back, lag = options.look_back, options.label_lag
    day, row = index["day"].copy(), np.arange(len(index))
    stock_end = np.repeat(np.cumsum(stock_rows), stock_rows)
    whole = index["eligible"] & (row - stock_end + np.repeat(stock_rows, stock_rows) >= look_back - 1)
    labelled = (row + lag < stock_end) & (_shifted(index["label"], lag) != NO_LABEL)
    if options.max_gap is not None:
        missed = table.clock[day] - np.cumsum(index["traded"])  # rises by one for each market day without a trade
        before = _shifted(missed - ~index["traded"], 1 - look_back)
        whole &= missed - before <= options.max_gap
        labelled &= _shifted(missed, lag) - before <= options.max_gap

    # Purge by the date of the label's row, which after a trading halt is more than `lag` days past the end row.
    reach = np.maximum(day, _shifted(day, lag) - lag)
    status = np.full(len(index), OUTSIDE, np.uint8)
    status[(day >= split.train_start) & (reach < split.train_stop)] = TRAIN
    status[(day >= split.val_start) & (reach < split.val_stop)] = VAL
    status[(day >= split.test_start) & (day < split.stop)] = TEST
    status[~labelled] = UNLABELLED
    status[~whole] = NO_WINDOW
    return status


def _shifted(values: np.ndarray, ahead: int) -> np.ndarray:
    """The value `ahead` rows later. It wraps at the ends, where the callers' masks are false."""
    return np.roll(values, -ahead)


def require_windows(table: Table, options: DataOptions, status: np.ndarray, labelled: bool = True) -> None:
    if status.max() >= (OUTSIDE if labelled else UNLABELLED):
        return
    needed = options.look_back + (options.label_lag if labelled else 0)
    if max(table.stock_rows) < needed:
        cause = f"a sample needs {needed} rows of one stock, and the longest stock has {max(table.stock_rows)}"
        fix = "Lower --data.look_back, or check that --data.id_column names the stock."
    elif not table.index["eligible"].any():
        cause, fix = "no row has a price or return and passes the filters", "Loosen the filters."
    elif not (table.index["label"] != NO_LABEL).any() and labelled:
        cause = "no row has a label"
        fix = "Check the label column. For prices, a date needs --data.quantiles stocks; else set --data.thresholds."
    else:
        cause = f"each window lacks a label or misses over {table.period.count(options.max_gap or 0)}"
        fix = "Raise --data.max_gap or lower --data.look_back."
    raise UserError(f"{table.source}: no window to use: {cause}. {fix}")


def empty_period(table: Table, options: DataOptions, dates: dict[str, str | None], period: str) -> UserError:
    name = {"train": "training", "val": "validation", "test": "test"}[period]
    if options.split == "none":
        fix = "Give --data.split=date and its dates."
        return UserError(f"{table.source}: no {name} period, as data.split is none. {fix}")
    return UserError(
        f"{table.source}: the {name} period holds no sample. The file runs from {table.calendar[0]} to "
        f"{table.calendar[-1]}, validation starts on {dates['val_start']} and the test on {dates['test_start']}. "
        f"A window takes {table.period.count(options.look_back)}, and {options.label_lag + table.horizon} are purged "
        "before each start. Move --data.val_start or --data.test_start, or train on everything with --data.split=none."
    )
