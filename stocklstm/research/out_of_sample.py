"""The samples on which a run may be judged, with its forecasts and the baselines'."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.table import FEATURE_FILE, Table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.research.contest import Contest
from stocklstm.research.forecasters import baseline_forecasts
from stocklstm.run_store.run import Run
from stocklstm.training.scoring import as_frame, scored_tables
from stocklstm.training.trained import Trained, ensemble


@dataclass(frozen=True)
class Tested:
    trained: Trained
    end_rows: np.ndarray
    has_training_rows: bool  # the file is the one that was trained on, perhaps with more columns
    notes: list[str] = field(default_factory=list)

    def frame(self, baselines: bool = True) -> pd.DataFrame:
        data = self.trained.data
        frame = with_truth(as_frame(scored_tables([self.trained], self.end_rows)), data.samples, self.end_rows)
        if not baselines:
            return frame
        console.say("Fitting the baselines.")
        return frame.assign(**baseline_forecasts(Contest(data, self.end_rows, self._training_data())))

    def _training_data(self) -> StockDataModule | None:
        data, saved = self.trained.data, self.trained.saved
        if not data.samples.is_new_data:
            return data
        options = (data.options.as_dict() if self.has_training_rows else saved.data["options"]) | saved.fitted.dates
        with suppress(UserError):
            training = StockDataModule(**options | {"cache_dir": data.options.cache_dir})
            training.use_fitted_state(saved.data)
            if not training.load().is_new_data or self.has_training_rows:
                return training
        self.notes.append(
            f"The training data, {options['path']}, has changed or gone, so no baseline could learn from it."
        )
        return None


def with_truth(frame: pd.DataFrame, samples: Samples, end_rows: np.ndarray) -> pd.DataFrame:
    return frame.assign(**{"class" if samples.table.classes else "label": samples.labels[end_rows]}, end_row=end_rows)


def out_of_sample(run: Run, settings: Settings) -> tuple[pd.DataFrame, StockDataModule]:
    with tested(run, settings) as test:
        return test.frame(), test.trained.data


@contextmanager
def tested(run: Run, settings: Settings, start: str | None = None) -> Iterator[Tested]:
    """On the run's own data, its test period. On another file, every window from `start`, if the run saw none."""
    with ensemble(settings, [str(run.folder)]) as (trained,):
        samples, fitted = trained.data.samples, trained.saved.fitted
        table, test_start = samples.table, fitted.dates["test_start"]
        if not table.dates or not fitted.seen_until:
            raise UserError(
                f"{table.source}: a report needs dates, in training too. Name them with --data.date_column."
            )
        if samples.is_new_data and not _has_same_rows(table, run):
            yield _other_file(trained, start)
            return
        if not test_start:
            fix = "Give a file of later dates with --data.path, or train with --data.split=date."
            raise UserError(f"{run.folder}: it was trained on all of this data, so it has no test period. {fix}")
        if fitted.seen_until >= test_start:
            raise UserError(
                f"{run.folder}: it began from weights that saw data up to {fitted.seen_until}, so its test period, "
                f"from {test_start}, is not out of sample. Train again with a later --data.test_start."
            )
        if not samples.is_new_data and samples.dates != fitted.dates:
            raise UserError(
                f"{run.folder}: its split dates cannot change. To judge fewer dates, use --start and --end."
            )
        changed = f"The rows are the run's, but {samples.options.file_names} has changed since training."
        end_rows = samples.all_end_rows(test_start, fitted.dates["test_end"], labelled=True)
        yield Tested(trained, end_rows, True, [changed] * samples.is_new_data)


def _other_file(trained: Trained, start: str | None) -> Tested:
    samples, fitted = trained.data.samples, trained.saved.fitted
    table, end_rows = samples.table, samples.all_end_rows(start, labelled=True)
    day, unseen = table.index["day"][end_rows], table.day_after(fitted.seen_until)
    if day.min() < unseen:
        fix = f"Add --start={table.calendar[unseen]}." if day.max() >= unseen else "Give a file of later dates."
        raise UserError(
            f"{table.source}: it is not the file that the run was trained on (fingerprint {fitted.fingerprint}). "
            f"Its windows begin on {table.calendar[day.min()]}, but the run saw dates up to {fitted.seen_until}. {fix}"
        )
    notes = []
    if fitted.kind == FEATURE_FILE and not fitted.dates["test_start"]:  # its last labels reach past its last date
        overlaps = day + samples.options.label_lag < unseen - 1 + table.horizon
        gap = (table.calendar[unseen] - np.datetime64(fitted.seen_until)).astype(int)
        if overlaps.any() and not overlaps.all() and gap <= table.horizon * table.period.calendar_days + 4:
            notes.append(f"{overlaps.sum():,} samples are left out, since their labels overlap the last of training.")
            end_rows = end_rows[~overlaps]
    return Tested(trained, end_rows, False, notes)


def _has_same_rows(table: Table, run: Run) -> bool:
    before, dates = run.summary["data"], table.dates or [""]
    now = {"rows": table.rows, "stocks": len(table.ids), "first_date": dates[0], "last_date": dates[-1]}
    return all(before[key] == value for key, value in now.items())
