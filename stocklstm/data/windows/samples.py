"""A table seen through one set of options: its periods, its windows and its scaler."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from stocklstm.config.options import DataOptions, default_val_stride
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.store.cache import cached_table, load_table
from stocklstm.data.table import FEATURE_FILE, ClassValue, Table
from stocklstm.data.windows import splits
from stocklstm.data.windows.plan import runs_of
from stocklstm.data.windows.scaling import Scaler, fit_scaler
from stocklstm.data.windows.targets import Outcomes
from stocklstm.errors import UserError
from stocklstm.objectives import target_named


@dataclass(frozen=True)
class FittedData:
    """What a checkpoint must remember of its data to read any file in the same way."""

    scaler: Scaler
    classes: list[ClassValue]
    kind: str
    label: str
    horizon: int
    fingerprint: str
    stocks: int
    dates: dict[str, str | None]
    seen_until: str  # the last date that shaped the weights, those it was fine-tuned from included; "" if undated
    own_features: list[str] = field(default_factory=list)  # the file's own columns, as far as they are recorded
    target_scale: float = 1.0  # a return's typical size, in units of which its loss is measured

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"features": self.scaler.features}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "FittedData":
        plain = {each.name: saved[each.name] for each in fields(cls)[1:] if each.name in saved}
        return cls(Scaler(**saved["scaler"]), **plain)


class Samples:
    """Given a checkpoint's `fitted`, it uses that scaler and those classes, and those split dates on the same data."""

    def __init__(self, options: DataOptions, fitted: FittedData | None = None, same_file: bool = True) -> None:
        self.options, self._fitted = options, fitted
        self.target = target_named(options.target)
        self.table = load_table(options) if fitted is None else _table_for(options, fitted, same_file)
        self.is_new_data = fitted is not None and fitted.fingerprint != self.table.fingerprint

    @cached_property
    def dates(self) -> dict[str, str | None]:
        dates = splits.split_dates(self.table, self.options)
        if self._fitted and not self.is_new_data and self.options.split == "date":
            dates |= {key: day for key, day in self._fitted.dates.items() if day and not getattr(self.options, key)}
        return dates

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

    @cached_property
    def counts(self) -> dict[str, int]:
        return {period: int(np.count_nonzero(self.status == role)) for period, role in splits.PERIODS.items()}

    @cached_property
    def longest_training_run(self) -> int:
        """The length of the longest stretch of consecutive training windows in one stock."""
        return int(runs_of(self.status == splits.TRAIN)[1].max(initial=0))

    @cached_property
    def features(self) -> list[str]:
        """The table's spelling of the model's inputs, in the model's order."""
        if self._fitted is None:
            return self.table.features
        spelled = {name.casefold(): name for name in self.table.features} | {name: name for name in self.table.features}
        return [spelled.get(name) or spelled[name.casefold()] for name in self._fitted.scaler.features]

    @cached_property
    def fitted(self) -> FittedData:
        table, method = self.table, self.options.scaling
        self.target.require_suitable(table, from_checkpoint=self._fitted is not None)
        if method == "rank" and not table.dates:
            raise UserError(f"{table.source}: ranks within a date need a date column. Set --data.scaling=robust.")
        if self._fitted:
            trained = self._fitted.scaler
            market_wide = [self.features[trained.features.index(name)] for name in trained.market_wide]
            scaler = replace(trained, features=self.features, market_wide=market_wide)
        else:
            scaler = fit_scaler(table, method, self.features, self.split.train_start, self.split.train_stop)
        seen_until = table.dates[max(0, self.split.test_start - 1)] if table.dates else ""
        seen_until = max(seen_until, self._fitted.seen_until if self._fitted else "")
        facts = table.classes, table.kind, str(table.label), table.horizon, table.fingerprint, len(table.ids)
        scale = self._fitted.target_scale if self._fitted else self.target.scale(Outcomes(table), self.split.train_stop)
        return FittedData(scaler, *facts, self.dates, seen_until, table.own_features, scale)

    @property
    def test_was_seen(self) -> bool:
        """True after fine-tuning from a checkpoint that was trained on the test period's dates."""
        return self.options.split == "date" and self.fitted.seen_until >= str(self.dates["test_start"])

    @property
    def val_stride(self) -> int:
        return self.options.val_stride or default_val_stride(self.options.scoring, self.table.horizon)

    def require(self, *periods: str) -> None:
        splits.require_windows(self.table, self.options, self.status)
        for period in periods:
            if not self.counts[period]:
                raise splits.empty_period(self.table, self.options, self.dates, period)

    def require_for_training(self) -> None:
        self.require(*(splits.PERIODS if self.options.split == "date" else ["train"]))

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
        wanted = self.status >= (splits.OUTSIDE if labelled else splits.UNLABELLED)
        if (start or end) and not table.dates:
            raise UserError(f"{table.source}: no date column, so no date range. Remove --start and --end.")
        if start:
            wanted &= table.index["day"] >= table.day_from(start)
        if end:
            wanted &= table.index["day"] < table.day_after(end)
        if not wanted.any():
            span = f"The file runs from {table.calendar[0]} to {table.calendar[-1]}"
            raise UserError(f"{table.source}: no window ends in that date range. {span}; widen --start or --end.")
        return np.flatnonzero(wanted)


def _table_for(options: DataOptions, fitted: FittedData, same_file: bool) -> Table:
    """The table that was trained on, if the cache has it. Else the file is read for the checkpoint's features."""
    if same_file and (table := cached_table(options)) and table.fingerprint == fitted.fingerprint:
        return table
    if same_file and fitted.kind == FEATURE_FILE and options.reading_version < DataOptions.reading_version:
        with suppress(UserError):  # read as it was then, so that the table says where a new run would differ
            if (table := load_table(options)).fingerprint == fitted.fingerprint:
                return table
    features = fitted.scaler.features
    own: list[int | str] = [name for name in fitted.own_features if name in BUILT_IN and fitted.kind != FEATURE_FILE]
    by_name = replace(options, features=[*features], extra_features=own or None, exclude=None, horizon=fitted.horizon)
    if fitted.kind == FEATURE_FILE:
        by_name = replace(by_name, label=fitted.label, classes=fitted.classes or None)
    try:
        table = load_table(by_name, fitted.kind)
    except UserError as error:
        fix = "The checkpoint was trained with it: give a file that has all its features."
        message = str(error).replace("Check --data.features.", fix)
        raise UserError(message.replace("add it to --data.classes", "remove the column to only predict")) from error
    for name in (name for name in own if name not in table.own_features):
        raise UserError(f"{table.source}: no column {name!r}. The checkpoint was trained with it: add it to the file.")
    return table
