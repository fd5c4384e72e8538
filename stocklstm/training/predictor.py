"""Score the dates that `predict` is asked for, with a checkpoint, an average of several, or a walk-forward."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.commands import PredictOptions
from stocklstm.config.options import iso_date
from stocklstm.config.options.model import own_weighting
from stocklstm.config.settings import Settings
from stocklstm.data.outcomes import NO_ROW, same_rows
from stocklstm.data.overview import tell_of_doubts, tell_of_reading
from stocklstm.data.windows.samples import PERIOD_NAMES, Samples, periods_by_day
from stocklstm.ingest.table import FEATURE_FILE, Table
from stocklstm.ingest.tail import LAST, Wanted
from stocklstm.runs.checkpoints import StoredCheckpoint
from stocklstm.runs.folds import is_study, stored_folds, with_studys_options
from stocklstm.runs.run import Run
from stocklstm.trading.policies import OPTIMAL, main_weighting
from stocklstm.trading.risk import days_of_history
from stocklstm.training import inheritance
from stocklstm.training.trained import Scored, Trained, checkpoint_to_score, ensemble, scored_tables

END_OF_TIME = "9999"  # later than any ISO date
_EARLIER_HOLDINGS = 3


@dataclass(frozen=True)
class Dates:
    """The first and the last date to score, as ISO text. None leaves that side open."""

    start: str | None
    end: str | None

    @classmethod
    def of(cls, options: PredictOptions, table: Table) -> "Dates":
        """Read --start and --end. A start of `last` is the data's last date, or its last up to --end."""
        end = iso_date("end", options.end)
        if str(options.start).lower() != LAST:
            return cls(iso_date("start", options.start), end)
        if not table.dates:
            raise UserError(f"{table.source}: no date column, so no last date. Remove --start.")
        stop = table.day_after(end) if end else len(table.dates)
        return cls(table.dates[max(stop - 1, 0)], end)

    def overlap(self, first: str, stop: str) -> bool:
        """Tell whether any of these dates is on or after `first`, and before `stop`."""
        return (self.start or "") < stop and first <= (self.end or END_OF_TIME)

    def days(self, table: Table) -> range:
        """Return the dates as places in the table's calendar."""
        first = table.day_from(self.start) if self.start else 0
        stop = table.day_after(self.end) if self.end else len(table.calendar)
        return range(first, stop)


class Predictor:
    """Scores dates with the checkpoints or the walk-forward given to `predict`."""

    def __init__(self, settings: Settings, ckpt_paths: list[str]) -> None:
        if not ckpt_paths:
            raise UserError("No checkpoint was given. Give a run, a run folder or a .ckpt file.")
        self.settings = settings
        paths = [Path(text).expanduser() for text in ckpt_paths]
        self.study = next(filter(is_study, paths), None)
        if self.study and len(ckpt_paths) > 1:
            raise UserError(f"{self.study}: a walk-forward cannot be averaged with other checkpoints. Give it alone.")
        self.meanings: list[str] = []  # of the columns, as each checkpoint that has been used tells it
        self._ckpt_paths = ckpt_paths
        self._folds = stored_folds(self.study) if self.study else []

    @cached_property
    def first(self) -> StoredCheckpoint:
        """The first checkpoint, or that of the first fold."""
        path = str(next(iter(self._folds[0].runs.values())).folder) if self._folds else self._ckpt_paths[0]
        with console.muted():  # any warning comes when it is scored
            return checkpoint_to_score(self.settings, path)

    @property
    def has_positions(self) -> bool:
        options = self.settings.own_options(PredictOptions)
        return bool(options.positions or options.current or options.capital)

    @cached_property
    def options(self) -> PredictOptions:
        """The command's own options. For positions, a walk-forward fills in those that it stored."""
        options = self.settings.own_options(PredictOptions)
        if self.has_positions and self.study:
            return with_studys_options(options, self.settings.is_given, self.study)
        return options

    @cached_property
    def wanted(self) -> Wanted | None:
        """The dates that the table must serve, or None for all."""
        options = self.options
        start = LAST if str(options.start).lower() == LAST else iso_date("start", options.start)
        if not start:
            return None
        end = iso_date("end", options.end)
        if not self.has_positions:
            return Wanted(start, end, periods_before=0, after=None, days_of_returns=lambda period: 0)
        periods, with_all_unseen = self.periods_scored_before
        after = self.first.fitted.seen_until if with_all_unseen else None
        needs_risk = self.weighting == OPTIMAL or options.capital or options.current
        return Wanted(start, end, periods, after, days_of_history if needs_risk else lambda period: 0)

    @property
    def weighting(self) -> str:
        return main_weighting(self.options, own_weighting(self.first.options))

    @property
    def starts_from_holdings(self) -> bool:
        """Whether positions follow from the user's own holdings, and not from the backtest's."""
        is_rebalanced = self.weighting == OPTIMAL and self.first.fitted.kind != FEATURE_FILE
        return is_rebalanced and bool(self.options.current or self.options.capital)

    @property
    def periods_scored_before(self) -> tuple[int, bool]:
        """How many periods before --start the positions need scored, and whether all unseen dates too."""
        if self.weighting == OPTIMAL:
            return 0, not self.starts_from_holdings
        return _EARLIER_HOLDINGS * (self.options.hold or self.first.fitted.horizon), bool(self.options.buffer)

    def checkpoints_by_first_date(self, dates: Dates) -> Iterator[tuple[str, list[StoredCheckpoint]]]:
        """Yield the checkpoints that score these dates, with the date from which they do."""
        spans = [(fold.dates["test_start"], [str(run.folder) for run in fold.runs.values()]) for fold in self._folds]
        spans = spans or [(str(self.samples.table.calendar[0]), self._ckpt_paths)]
        stops = [*(first for first, _ in spans[1:]), END_OF_TIME]
        for (first, paths), stop in zip(spans, stops, strict=True):
            if dates.overlap(first, stop):
                with console.muted():
                    members = [checkpoint_to_score(self.settings, path) for path in paths]
                yield first, members

    @cached_property
    def samples(self) -> Samples:
        """The data, as the first checkpoint reads it. The end rows of all that is scored are in its table."""
        return inheritance.samples_to_score(self.settings, self.first, self.wanted)

    def scored(self, dates: Dates) -> Iterator[Scored]:
        """Yield the predictions for these dates, a group of stocks at a time."""
        tell_of_reading(self.samples, self.first.fitted)
        tell_of_doubts(self.samples)
        if self._folds:
            yield from self._by_latest_fold(dates)
            return
        with ensemble(self.settings, self._ckpt_paths, self.wanted) as members:
            yield from self._with_periods(members, _common_end_rows(members, dates))

    def _by_latest_fold(self, dates: Dates) -> Iterator[Scored]:
        """Score each date with the latest fold that had not seen it."""
        starts = [fold.dates["test_start"] for fold in self._folds]
        stops = [*starts[1:], END_OF_TIME]
        if dates.start is None or dates.start < starts[0]:
            console.say(f"Every model has seen the dates before {starts[0]}, so those get no prediction.")
        scored = 0
        for fold, first, stop in zip(self._folds, starts, stops, strict=True):
            if not dates.overlap(first, stop):
                continue
            with ensemble(self.settings, [str(run.folder) for run in fold.runs.values()], self.wanted) as members:
                table = members[0].data.samples.table
                end_rows = _common_end_rows(members, dates)
                day = table.index["day"][end_rows[0]]
                is_its_own = (day >= table.day_from(first)) & (day < table.day_from(stop))
                scored += int(is_its_own.sum())
                yield from self._with_periods(members, [rows[is_its_own] for rows in end_rows])
        if not scored:
            cause = f"No window ends on or after {starts[0]}, the first date that a fold had not seen"
            raise UserError(f"{cause}. Give later dates.")

    def _with_periods(self, members: list[Trained], end_rows: list[np.ndarray]) -> Iterator[Scored]:
        """Score the windows and add their `period`. An average has seen whatever any of its members has."""
        self.meanings += [_meaning_of_columns(member) for member in members]
        samples = members[0].data.samples
        by_member = [_periods(member, rows) for member, rows in zip(members, end_rows, strict=True)]
        period_of_row = np.zeros(samples.table.rows, np.int8)
        period_of_row[end_rows[0]] = np.min(by_member, axis=0)
        for rows, table in scored_tables(members, end_rows):
            yield rows, table.append_column("period", pa.array(PERIOD_NAMES).take(period_of_row[rows]))


def _meaning_of_columns(member: Trained) -> str:
    return member.model.objective.words(member.data.options.target, member.saved.fitted.classes).columns


def _periods(member: Trained, end_rows: np.ndarray) -> np.ndarray:
    samples = member.data.samples
    last_date = None
    with suppress(UserError, KeyError):  # a checkpoint may have been taken out of its run
        last_date = Run(member.saved.path.parent.parent).summary["data"]["last_date"]
    by_day = periods_by_day(samples, member.saved.fitted, last_date).astype(np.int8)
    return by_day[samples.table.index["day"][end_rows]]


def _common_end_rows(members: list[Trained], dates: Dates) -> list[np.ndarray]:
    """Return the windows that all can score, in the first's order, as rows of each member's own table."""
    tables = [member.data.samples.table for member in members]
    own = [member.data.samples.all_end_rows(dates.start, dates.end) for member in members]
    matched = [own[0]]
    for table, end_rows in zip(tables[1:], own[1:], strict=True):
        matched.append(same_rows(table, end_rows, tables[0], own[0]))
    is_common = np.all([rows != NO_ROW for rows in matched], axis=0)
    if not is_common.any():
        raise UserError("The checkpoints have no window in common. Score them apart.")
    left_out = max(map(len, own)) - np.count_nonzero(is_common)
    if left_out:
        console.warn(f"{left_out:,} windows are left out, since not every checkpoint can score them.")
    return [rows[is_common] for rows in matched]
