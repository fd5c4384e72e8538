"""A table seen through one set of options: its periods, its windows, their labels and its scaler."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stocklstm.config.options import DataOptions, default_val_stride
from stocklstm.data.store.cache import load_table
from stocklstm.data.windows import splits
from stocklstm.data.windows.fitted import FittedData, table_for_checkpoint
from stocklstm.data.windows.plan import runs_of
from stocklstm.data.windows.scaling import Scaler, fit_scaler
from stocklstm.data.windows.targets import Outcomes
from stocklstm.errors import UserError
from stocklstm.objectives import target_named


class Samples:
    """Loads the table, and works out the rest on first use.

    Given a checkpoint's `fitted`, it uses the checkpoint's scaler and classes, and also its split dates if the data
    is the same. `same_file` says that `data.path` is the one that the checkpoint was trained on.
    """

    def __init__(self, options: DataOptions, fitted: FittedData | None = None, same_file: bool = True) -> None:
        self.options = options
        self.target = target_named(options.target)
        self._trained = fitted
        self.table = load_table(options) if fitted is None else table_for_checkpoint(options, fitted, same_file)
        self.is_new_data = fitted is not None and fitted.fingerprint != self.table.fingerprint

    @cached_property
    def dates(self) -> dict[str, str | None]:
        """Each split date: the user's, or else the checkpoint's on its own data, or else the default."""
        dates = splits.split_dates(self.table, self.options)
        if self._trained is None or self.is_new_data or self.options.split != "date":
            return dates
        inherited = {key: date for key, date in self._trained.dates.items() if date and not getattr(self.options, key)}
        return dates | inherited

    @cached_property
    def split(self) -> splits.Split:
        return splits.locate_split(self.table, self.dates, self.options.label_lag)

    @cached_property
    def status(self) -> np.ndarray:
        """For each row, the status of the window that ends on it: a constant from `splits`, such as TRAIN."""
        return splits.assign_windows(self.table, self.options, self.split)

    @cached_property
    def labels(self) -> np.ndarray:
        """For each row, the label of the window that ends on it, or the target's padding."""
        labels = np.roll(self.target.values(Outcomes(self.table)), -self.options.label_lag)
        labels[self.status <= splits.UNLABELLED] = self.target.padding
        return labels

    @property
    def num_classes(self) -> int:
        """As the model takes it: 1 for a target without classes."""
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
        self.target.require_suitable(table, from_checkpoint=self._trained is not None)
        return FittedData(
            scaler=self._scaler(),
            classes=table.classes,
            kind=table.kind,
            label=str(table.label),
            horizon=table.horizon,
            fingerprint=table.fingerprint,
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
        """Validation chooses the weights, so they have seen every date before the test."""
        dates = self.table.dates
        here = dates[max(0, self.split.test_start - 1)] if dates else ""
        if self._trained is None:
            return here
        return max(here, self._trained.seen_until)

    def _target_scale(self) -> float:
        if self._trained is None:
            return self.target.scale(Outcomes(self.table), self.split.train_stop)
        return self._trained.target_scale

    @property
    def test_was_seen(self) -> bool:
        """True after fine-tuning from a checkpoint that was trained on the test period's dates."""
        return self.options.split == "date" and self.fitted.seen_until >= str(self.dates["test_start"])

    @property
    def val_stride(self) -> int:
        return self.options.val_stride or default_val_stride(self.options.scoring, self.table.horizon)

    def require(self, *periods: str) -> None:
        """Refuse the data unless each of these periods has a sample."""
        splits.require_windows(self.table, self.options, self.status)
        for period in periods:
            if not self.counts[period]:
                raise splits.empty_period(self.table, self.options, self.dates, period)

    def require_for_training(self) -> None:
        if self.options.split == "date":
            self.require(*splits.PERIODS)
        else:
            self.require("train")

    def end_rows(self, period: str) -> np.ndarray:
        """The end rows of a period's labelled windows. Validation takes every `val_stride`-th date."""
        self.require(period)
        end_rows = np.flatnonzero(self.status == splits.PERIODS[period])
        if period == "val" and self.val_stride > 1:
            day = self.table.index["day"][end_rows]
            end_rows = end_rows[(day - day.min()) % self.val_stride == 0]
        return end_rows

    def all_end_rows(self, start: object = None, end: object = None, labelled: bool = False) -> np.ndarray:
        """The end rows of all windows that end between two dates, whatever their period."""
        table = self.table
        splits.require_windows(table, self.options, self.status, labelled)
        if (start or end) and not table.dates:
            raise UserError(f"{table.source}: no date column, so no date range. Remove --start and --end.")
        wanted = self.status >= splits.lowest_usable_status(labelled)
        if start:
            wanted &= table.index["day"] >= table.day_from(start)
        if end:
            wanted &= table.index["day"] < table.day_after(end)
        if not wanted.any():
            span = f"The file runs from {table.calendar[0]} to {table.calendar[-1]}"
            raise UserError(f"{table.source}: no window ends in that date range. {span}; widen --start or --end.")
        return np.flatnonzero(wanted)
