"""What `predict` was given: a checkpoint, several to average, or a walk-forward."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.finding_rows import NO_ROW, same_rows
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.seen import PERIOD_NAMES, periods_by_day
from stocklstm.errors import UserError
from stocklstm.run_store.checkpoints import StoredCheckpoint
from stocklstm.run_store.folds import is_study, stored_folds
from stocklstm.run_store.run import Run
from stocklstm.training import inheritance
from stocklstm.training.predicted_dates import END_OF_TIME, Dates
from stocklstm.training.scoring import Scored, scored_tables
from stocklstm.training.trained import Trained, checkpoint_to_score, ensemble


class Predictor:
    def __init__(self, settings: Settings, ckpt_paths: list[str]) -> None:
        if not ckpt_paths:
            raise UserError("No checkpoint was given. Give a run, a run folder or a .ckpt file.")
        self.settings = settings
        self.study = next((path for path in map(_as_path, ckpt_paths) if is_study(path)), None)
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

    @cached_property
    def samples(self) -> Samples:
        """The data, as the first checkpoint reads it. The end rows of all that is scored are in its table."""
        return inheritance.samples_to_score(self.settings, self.first)

    def scored(self, dates: Dates) -> Iterator[Scored]:
        if self._folds:
            yield from self._by_latest_fold(dates)
            return
        with ensemble(self.settings, self._ckpt_paths) as members:
            yield from self._with_periods(members, _common_end_rows(members, dates))

    def _by_latest_fold(self, dates: Dates) -> Iterator[Scored]:
        """Each date is scored by the latest fold that had not seen it."""
        starts = [fold.dates["test_start"] for fold in self._folds]
        stops = [*starts[1:], END_OF_TIME]
        if dates.start is None or dates.start < starts[0]:
            console.say(f"Every model has seen the dates before {starts[0]}, so those get no prediction.")
        scored = 0
        for fold, first, stop in zip(self._folds, starts, stops, strict=True):
            if not dates.overlap(first, stop):
                continue
            with ensemble(self.settings, [str(run.folder) for run in fold.runs.values()]) as members:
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
        """An average has seen whatever any of its members has."""
        self.meanings += [_meaning_of_columns(member) for member in members]
        samples = members[0].data.samples
        by_member = [_periods(member, rows) for member, rows in zip(members, end_rows, strict=True)]
        period_of_row = np.zeros(samples.table.rows, np.int8)
        period_of_row[end_rows[0]] = np.min(by_member, axis=0)
        for scored in scored_tables(members, end_rows):
            periods = pa.array(PERIOD_NAMES).take(period_of_row[scored.end_rows])
            yield Scored(scored.end_rows, scored.table.append_column("period", periods))


def _as_path(text: str) -> Path:
    return Path(text).expanduser()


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
    """The windows that all can score, in the first's order, as rows of each member's own table."""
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
