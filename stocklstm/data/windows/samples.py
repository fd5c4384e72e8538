"""A table seen through one set of options: its periods, its windows, their labels and its scaler."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.config.options import DataOptions, default_val_stride
from stocklstm.data.cache import load_table
from stocklstm.data.windows import splits
from stocklstm.data.windows.fitted import FittedData, is_same_file, table_for_checkpoint
from stocklstm.data.windows.plan import runs_of
from stocklstm.data.windows.scaling import Scaler, fit_scaler, ranks_within_date
from stocklstm.ingest.doubts import require_accepted
from stocklstm.ingest.table import FEATURE_FILE, Table
from stocklstm.ingest.tail import Wanted

PERIOD_NAMES = ("train", "validation", "test", "new")  # the values of `period` in `predict`, from the most seen
SEEN_PERIODS = PERIOD_NAMES[:2]
_TRAIN, _VALIDATION, _TEST, _NEW = range(4)
LONGEST_CLOSURE_DAYS = 4  # a weekend with a holiday on each side
_BLOCK_ROWS = 1 << 22


class Samples:
    """The windows and labels of a table. It loads the table, and works out the rest on first use.

    Given a checkpoint's `fitted`, it uses the checkpoint's features, scaler and classes. On the file that the
    checkpoint was trained on, it also uses its split dates. If only some dates are `wanted`, no earlier can be scored.
    """

    def __init__(self, options: DataOptions, fitted: FittedData | None = None, wanted: Wanted | None = None) -> None:
        self.options = options
        self.padding = -1 if options.has_classes else math.nan  # for a label that is missing, or not to be scored
        self._trained = fitted
        self.table = load_table(options) if fitted is None else table_for_checkpoint(options, fitted, wanted)
        self.is_new_data = fitted is not None and not is_same_file(self.table, options, fitted)
        if fitted is None or self.is_new_data:  # a stored run's own file is never refused
            require_accepted(self.table.source, self.table.doubts, options.accept or ())

    @property
    def is_reread(self) -> bool:
        """Whether this is the checkpoint's own file, of which today's reading makes another table."""
        if self._trained is None or self.is_new_data or self.table.is_tail:
            return False
        return (self.table.fingerprint, self.table.horizon) != (self._trained.fingerprint, self._trained.horizon)

    @cached_property
    def dates(self) -> dict[str, str | None]:
        """Each split date: the user's, or else the checkpoint's on its own data, or else the default."""
        dates = splits.split_dates(self.table, self.options)
        if self._trained is None or self.is_new_data or self.options.split == "none":
            return dates
        inherited = {key: date for key, date in self._trained.dates.items() if date and not getattr(self.options, key)}
        return dates | inherited

    @cached_property
    def split(self) -> splits.Split:
        return splits.locate_split(self.table, self.dates, self.options.label_lag)

    @cached_property
    def status(self) -> np.ndarray:
        """The status of the window that ends on each row: a constant from `splits`, such as TRAIN."""
        return splits.assign_windows(self.table, self.options, self.split)

    @cached_property
    def scored_status(self) -> np.ndarray:
        """`status`, without the windows that `data.train_on` adds. Those are learnt from, but never scored."""
        if self.options.train_on == "eligible":
            return self.status
        return np.where(self.table.index["eligible"], self.status, np.uint8(splits.NO_WINDOW))

    @cached_property
    def labels(self) -> np.ndarray:
        """The label of the window that ends on each row, or `padding`."""
        labels = np.roll(_labels_of_rows(self.table, self.options.target), -self.options.label_lag)
        labels[self.status <= splits.UNLABELLED] = self.padding
        return labels

    @property
    def num_classes(self) -> int:
        """The number of classes, or 1 for a rank or a return."""
        return len(self.table.classes) or 1

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of samples in each period."""
        return {period: int(np.count_nonzero(self.status == status)) for period, status in splits.PERIODS.items()}

    @cached_property
    def longest_training_run(self) -> int:
        """The length of the longest stretch of consecutive training windows in one stock."""
        _, lengths = runs_of(self.status == splits.TRAIN)
        return int(lengths.max(initial=0))

    @cached_property
    def features(self) -> list[str]:
        """The model's inputs in the model's order, each in the table's spelling, whose case may differ."""
        in_table = self.table.features
        if self._trained is None:
            return in_table
        by_folded_name = {name.casefold(): name for name in in_table}
        trained = self._trained.scaler.features
        return [name if name in in_table else by_folded_name[name.casefold()] for name in trained]

    @cached_property
    def fitted(self) -> FittedData:
        """What a checkpoint of a model that is trained on these samples must remember."""
        table = self.table
        has_enough_stocks = len(table.ids) > 1 or self._trained is not None  # a trained model can score a single one
        if self.options.target == "rank" and not (table.dates and has_enough_stocks):
            raise UserError(f"{table.source}: ranks need dates, and several stocks. Set --data.target=return.")
        return FittedData(
            scaler=self._scaler(),
            classes=table.classes,
            kind=table.kind,
            label=str(table.label),
            horizon=table.horizon,
            fingerprint=table.fingerprint,
            checksum=table.checksum,
            file_facts={},
            options=self.options.as_dict(),
            stocks=len(table.ids),
            dates=self.dates,
            seen_until=self._seen_until(),
            own_features=table.own_features,
            target_scale=self._target_scale(),
            join_timings=table.join_timings,
        )

    def _scaler(self) -> Scaler:
        table = self.table
        method = self.options.scaling
        if method == "rank" and not table.dates:
            raise UserError(f"{table.source}: ranks within a date need a date column. Set --data.scaling=robust.")
        if self._trained is None:
            return fit_scaler(table, method, self.features, self.split.train_start, self.split.train_stop)
        trained = self._trained.scaler
        respelled = dict(zip(trained.features, self.features, strict=True))
        return replace(trained, features=self.features, market_wide=[respelled[name] for name in trained.market_wide])

    def _seen_until(self) -> str:
        """Return the last date before the test. Validation chooses the weights, so they have seen its dates too."""
        dates = self.table.dates
        here = dates[max(0, self.split.test_start - 1)] if dates else ""
        if self._trained is None:
            return here
        return max(here, self._trained.seen_until)

    def _target_scale(self) -> float:
        """Return the unit in which the head works, so that one learning rate suits returns over any horizon."""
        if self._trained is not None:
            return self._trained.target_scale
        if self.options.target == "return":
            return _typical_size(self.table, _returns(self.table), self.split.train_stop)
        return 1.0

    @property
    def test_was_seen(self) -> bool:
        """Whether the weights come from a checkpoint that was trained on the test period's dates."""
        return self.options.split == "date" and self.fitted.seen_until >= str(self.dates["test_start"])

    @property
    def val_stride(self) -> int:
        return self.options.val_stride or default_val_stride(self.options.scoring, self.table.horizon)

    def require(self, *periods: str) -> None:
        """Refuse the data unless each of these periods has a sample."""
        splits.require_windows(self.table, self.options, self.scored_status)
        for period in periods:
            # Training needs eligible ones too, since the scaler is fitted on those.
            if splits.PERIODS[period] not in self.scored_status:
                raise splits.empty_period(self.table, self.options, self.dates, period)

    def require_for_training(self) -> None:
        self.require(*{"date": splits.PERIODS, "live": ("train", "val"), "none": ("train",)}[self.options.split])

    def end_rows(self, period: str) -> np.ndarray:
        """Return the end rows of a period's labelled windows. Validation takes every `val_stride`-th date."""
        self.require(period)
        end_rows = np.flatnonzero(self.scored_status == splits.PERIODS[period])
        if period == "val" and self.val_stride > 1:
            day = self.table.index["day"][end_rows]
            end_rows = end_rows[(day - day.min()) % self.val_stride == 0]
        return end_rows

    def with_unlabelled(self, end_rows: np.ndarray) -> np.ndarray:
        """Add the windows of the same dates that have no label. On its date, nobody knew that one would get none."""
        day = self.table.index["day"]
        is_scored_day = np.zeros(len(self.table.calendar), bool)
        is_scored_day[day[end_rows]] = True
        unlabelled = np.flatnonzero(self.scored_status == splits.UNLABELLED)
        return np.sort(np.append(end_rows, unlabelled[is_scored_day[day[unlabelled]]]), kind="stable")

    def judged_rows(self, start: object = None, end: object = None) -> np.ndarray:
        """Return the end rows of the windows that a report judges: all from the first labelled one to the last."""
        day = self.table.index["day"]
        labelled_days = day[self.all_end_rows(start, end, labelled=True)]
        return np.flatnonzero(
            (self.scored_status != splits.NO_WINDOW) & (day >= labelled_days.min()) & (day <= labelled_days.max())
        )

    def all_end_rows(self, start: object = None, end: object = None, labelled: bool = False) -> np.ndarray:
        """Return the end rows of all windows that end between two dates, whatever their period."""
        table = self.table
        if (table.day_from(start) if start and table.dates else 0) < table.first_scored_day:
            raise RuntimeError(f"{table.source} was converted for later dates than {start}.")
        splits.require_windows(table, self.options, self.scored_status, labelled)
        if (start or end) and not table.dates:
            raise UserError(f"{table.source}: no date column, so no date range. Remove --start and --end.")
        is_in_range = table.index["day"] >= (table.day_from(start) if start else 0)
        if end:
            is_in_range &= table.index["day"] < table.day_after(end)
        wanted = is_in_range & (self.scored_status >= splits.lowest_usable_status(labelled))
        if not wanted.any() and not end and (is_in_range & (self.scored_status == splits.UNLABELLED)).any():
            wait = table.period.count(self.options.label_lag + table.horizon)
            cause = f"no date from {start} on has its outcome yet, which takes {wait}"
            raise UserError(f"{table.source}: {cause}. The file ends on {table.calendar[-1]}; add later dates.")
        if not wanted.any():
            span = f"The file runs from {table.calendar[0]} to {table.calendar[-1]}"
            raise UserError(f"{table.source}: no window ends in that date range. {span}; widen --start or --end.")
        return np.flatnonzero(wanted)


# The targets of `data.target`


def _labels_of_rows(table: Table, target: str) -> np.ndarray:
    """Return each row's own label: its place in the table's classes, its return, or its return's rank."""
    if target == "classes":
        return table.index["label"]
    if target == "rank":
        return _ranked_by_date(table, _returns(table))
    return _returns(table)


def _returns(table: Table) -> np.ndarray:
    """Return the label column, with NaN where it is not known. A file that is only to be scored may have none."""
    if not table.label:
        return np.full(table.rows, np.nan, np.float32)
    return table.column(table.label)


def _ranked_by_date(table: Table, values: np.ndarray) -> np.ndarray:
    """Rank every value among its date's eligible rows, with mean 0 and variance about 1. NaN stays NaN."""
    day = table.index["day"]
    eligible = table.index["eligible"]
    ranks = np.full(table.rows, np.nan, np.float32)
    # A block of dates at a time, so that the sort needs little memory.
    days_in_block = max(1, len(table.calendar) * _BLOCK_ROWS // table.rows)
    for first_day in range(0, len(table.calendar), days_in_block):
        rows = np.flatnonzero((day >= first_day) & (day < first_day + days_in_block) & ~np.isnan(values))
        rows = rows[np.argsort(day[rows], kind="stable")]
        day_starts = np.flatnonzero(np.diff(day[rows])) + 1
        for same_day in np.split(rows, day_starts):
            ranks[same_day] = ranks_within_date(values[same_day, None], eligible[same_day])[:, 0]
    return ranks


def _typical_size(table: Table, values: np.ndarray, stop_day: int) -> float:
    """Return the root mean square before that day. It ignores `train_start`, so that a sweep's losses compare."""
    index = table.index
    known = values[(index["day"] < stop_day) & index["eligible"] & ~np.isnan(values)]
    mean_square = np.square(known, dtype=np.float64).sum() / max(1, len(known))
    return float(np.sqrt(mean_square)) or 1.0


# Which days a trained model has seen


def periods_by_day(samples: Samples, fitted: FittedData, last_date: str | None) -> np.ndarray:
    """Return each calendar day's period, as a place in `PERIOD_NAMES`.

    `last_date` is that of the data that was trained on. A day that was purged, or that lies before training, is no test
    of the model, so it counts with the seen ones.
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
    if dates["val_start"]:
        stop = table.day_from(dates["test_start"]) if dates["test_start"] else table.day_after(fitted.seen_until)
        periods[table.day_from(dates["val_start"]) : stop] = _VALIDATION
    periods[(periods == _NEW) & overlaps_training_labels(samples, fitted, days)] = _TRAIN
    return periods


def overlaps_training_labels(samples: Samples, fitted: FittedData, day: np.ndarray) -> np.ndarray:
    """Tell, for each window's last day, whether its label shares days with one that was trained on.

    That happens after training on a whole feature file, whose last labels reach past its last date.
    """
    table = samples.table
    first_unseen_day = table.day_after(fitted.seen_until)
    learnt_last_labels = fitted.kind == FEATURE_FILE and not fitted.dates["test_start"]
    if not learnt_last_labels or first_unseen_day == len(table.calendar):
        return np.zeros(len(day), bool)
    days_between_files = (table.calendar[first_unseen_day] - np.datetime64(fitted.seen_until)).astype(int)
    if days_between_files > table.horizon * table.period.calendar_days + LONGEST_CLOSURE_DAYS:
        return np.zeros(len(day), bool)
    last_label_ends = first_unseen_day - 1 + table.horizon
    return day + samples.options.label_lag < last_label_ends
