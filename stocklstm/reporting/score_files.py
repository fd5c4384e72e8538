"""Read a file of scores, made elsewhere or by `predict`, and match them to our samples."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import SideOptions
from stocklstm.data.outcomes import NO_ROW, LabelFacts, as_frame, days_of, find_rows, outcomes
from stocklstm.data.overview import data_facts
from stocklstm.data.windows.samples import SEEN_PERIODS, Samples
from stocklstm.evaluation.forecasters import Model
from stocklstm.ingest.column_names import BASIC_NAMES, Roles
from stocklstm.ingest.read.chunks import folded
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.table import Table
from stocklstm.reporting.kept_baselines import baselines_for
from stocklstm.reporting.predictions import Predictions, with_truth

_NEEDED_NAMES = {
    "date": f"{BASIC_NAMES['date']} yyyymm month",
    "score": "score prediction pred signal forecast yhat",
}
_NAMES = _NEEDED_NAMES | {"period": "period", "forward_return": "forwardreturn", "label": "label"}
# Baselines are fitted only if more periods than this, besides the two purges, come before the first score.
_LEAST_HISTORY = 12


@dataclass(frozen=True)
class Scores:
    """A file's scores, matched to our samples."""

    # Of those that belong to one of our samples: the `score` and, in a file from `predict`, its `forward_return`.
    by_end_row: pd.DataFrame
    unmatched: int
    has_periods: bool  # the file says which rows its model has seen
    notes: list[str]


def of_file(file: SideOptions, settings: Settings) -> Predictions:
    """Return a file's scores as predictions. The baselines learn from the data before the file's first date."""
    path = Path(file.path).expanduser()
    if settings.data.path is None:
        raise UserError(f"{path}: a file of predictions needs the data that it predicts. Add --data.path=FILE.")
    label = LabelFacts.in_file(path)
    is_horizon_given = settings.is_given("data.horizon") or settings.is_given("data.label")
    settings = _with_defaults_for_scores(settings, label, is_horizon_given)
    samples = Samples(replace(settings.data.with_absolute_paths(), split="none"))
    require_same_period(path, label, samples.table)
    scores = read_scores(file, settings, samples.table, samples.judged_rows())
    end_rows = scores.by_end_row.index.to_numpy()
    frame = as_frame(table for _, table in outcomes(samples, end_rows))
    frame = with_truth(frame.assign(score=scores.by_end_row["score"].to_numpy()), samples, end_rows)

    notes = [*scores.notes, *_notes_on_label(label, samples, is_horizon_given)]
    if not scores.has_periods:
        notes.insert(
            0, "These scores come from a file, so nothing here can show that they were made without look-ahead."
        )
    if scores.unmatched:
        in_file = scores.unmatched + len(end_rows)
        notes.append(
            f"{scores.unmatched:,} of its {in_file:,} scores are left out: they fail a filter, have no price, or "
            "come too late to have an outcome."
        )
    if label is None and not is_horizon_given and _has_other_returns(scores.by_end_row, frame):
        raise UserError(
            f"{path}: its forward_return is not the data's over {samples.table.period.count(samples.table.span)}. "
            "Give the model's --data.horizon and --data.label_lag. The Parquet of `predict` holds both."
        )

    training = _split_before(end_rows, samples)
    if training is None:
        notes.append("The data has too few dates before the first score for a baseline to learn from.")
    samples = training or Samples(replace(samples.options, scaling="none"))
    ((columns, learnt_from),) = baselines_for(samples, [end_rows], training)
    return Predictions(
        frame=frame.assign(**columns),
        baseline_samples=learnt_from,
        samples=samples,
        settings=settings,
        model=Model.named(path.stem),
        facts=data_facts(samples),
        notes=notes,
    )


def require_same_period(path: Path, label: LabelFacts | None, table: Table) -> None:
    """Refuse scores whose rows are other periods than the table's.

    A month's row may be dated by its first day, so matching it to a daily one could let the future in.
    """
    if label and label.period != table.period.name:
        raise UserError(
            f"{path}: its rows are {label.period}s, and those of {table.source} are {table.period.name}s. To judge it "
            "anyway, give a CSV of id, date and score, with each score on the last day that it used."
        )


def _with_defaults_for_scores(settings: Settings, label: LabelFacts | None, is_horizon_given: bool) -> Settings:
    defaults: dict[str, object] = {"data.look_back": 1}  # so that a young stock's scores count too
    if label:
        defaults["data.label_lag"] = label.label_lag
    if label and not is_horizon_given:
        defaults |= {"data.horizon": label.horizon, "data.label": label.column}
    if label and label.column and not is_horizon_given:
        defaults["data.target"] = label.target  # a feature file's label may be a number
    return settings.with_values({key: value for key, value in defaults.items() if not settings.is_given(key)})


def _notes_on_label(label: LabelFacts | None, samples: Samples, is_horizon_given: bool) -> list[str]:
    table = samples.table
    count = table.period.count
    judged = f"They are judged over {count(table.span)}, from {count(samples.options.label_lag)} later"
    if label is None and not is_horizon_given:
        return [
            f"The file does not say what its scores forecast. {judged}; --data.horizon and --data.label_lag set that."
        ]
    if label and (label.horizon, label.label_lag) != (table.horizon, samples.options.label_lag):
        return [f"The scores were made for a horizon of {label.horizon} and a lag of {label.label_lag}. {judged}."]
    return []


def _has_other_returns(theirs: pd.DataFrame, ours: pd.DataFrame) -> bool:
    """Tell whether a file's returns are over another horizon than ours, which a CSV from `predict` cannot state."""
    if "forward_return" not in theirs or "forward_return" not in ours:
        return False
    differences = np.abs(theirs["forward_return"].to_numpy() - ours["forward_return"].to_numpy())
    return bool(np.mean(differences > 1e-4) > 0.5)


def _split_before(end_rows: np.ndarray, samples: Samples) -> Samples | None:
    """Split the data so that its test period starts with these windows, or return None if too few dates come before."""
    table = samples.table
    first_day = int(table.index["day"][end_rows].min())
    purge = samples.options.label_lag + table.horizon
    if first_day <= 2 * purge + _LEAST_HISTORY:
        return None
    val_start = str(table.calendar[first_day * 5 // 6])
    test_start = str(table.calendar[first_day])
    return Samples(replace(samples.options, split="date", val_start=val_start, test_start=test_start))


def read_scores(options: SideOptions, settings: Settings, table: Table, end_rows: np.ndarray) -> Scores:
    """Read the file's scores for the windows that end on `end_rows`."""
    path = Path(options.path)
    # Of the data's options, only the exchange's time zone holds for scores too.
    reader = SideReader(options, ReadingOptions(timezone=settings.data.timezone))
    with reader.header(known_names(_NAMES)) as header:
        roles = reader.roles(header, _NAMES)
        ids = reader.ids(header)
        if not ids or not roles.keys() >= _NEEDED_NAMES.keys():
            raise reader.missing_columns(header, "file of predictions", ids, roles, list(_NEEDED_NAMES))
        file = reader.read(header, [*ids, *roles.values()])
        rows = _rows_with_scores(file, ids, roles, table)
        notes = reader.warnings
        has_periods = bool((rows["is_seen"] | rows["is_unseen"]).all())
        rows = _without_seen(rows, path, notes)

        dates = rows["date"].to_numpy("datetime64[D]")
        day = days_of(table, dates)
        rows["end_row"] = find_rows(table, end_rows, rows["stock"].to_numpy(), day)
        rows["is_moved"] = (table.calendar[day] != dates) & (table.period.calendar_days < 28)
        matched = _one_for_each_sample(rows[rows["end_row"] != NO_ROW], file, [*ids, *roles.values()])
    if matched.empty:
        ours = table.calendar[table.index["day"][end_rows]]
        raise UserError(
            f"{path}: no sample in common: its scores run from {dates.min()} to {dates.max()}, and the samples from "
            f"{ours.min()} to {ours.max()}. A score's date is the last day that it used."
        )
    moved_dates = matched["date"][matched["is_moved"]].nunique()
    if moved_dates:
        notes.append(
            f"{path.name} has {moved_dates:,} dates on which the market was closed. Each counts as the last day "
            "before it on which it was open."
        )
    by_end_row = matched.set_index("end_row").sort_index().filter(["score", "forward_return"])
    return Scores(by_end_row, rows["row"].nunique() - matched["row"].nunique(), has_periods, notes)


def _rows_with_scores(file: SideFile, ids: list[str], roles: Roles, table: Table) -> pd.DataFrame:
    rows = file.stocks(ids, table.ids)[["row", "stock"]]
    row = rows["row"].to_numpy()
    rows["date"] = file.dates(roles["date"])[row]
    rows["score"] = file.numbers(roles["score"])[row]
    period = pd.Series("", rows.index)
    if "period" in roles:
        period = folded(file.rows.columns[roles["period"]]).take(row).to_pandas().set_axis(rows.index)
    rows["is_seen"] = period.isin([*SEEN_PERIODS, "training", "valid", "val"])
    rows["is_unseen"] = period.isin(("test", "new"))
    if {"forward_return", "label"} <= roles.keys():
        rows["forward_return"] = file.parse(roles["forward_return"]).values[row]
    if rows["score"].isna().all():
        raise UserError(f"{file.header.source}: the column {roles['score']!r} holds no number. Export it again.")
    blank_rows = rows["row"][rows["score"].isna()].nunique()
    if blank_rows:
        file.warnings.append(
            f"{blank_rows:,} rows of {Path(str(file.header.source)).name} have a blank or infinite score."
        )
    return rows.dropna(subset="score")


def _without_seen(rows: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    is_seen = rows["is_seen"]
    if is_seen.all():
        fix = "Predict dates after those, or train with --data.split=date."
        raise UserError(f"{path}: every row's `period` is train or validation, so none tests the model. {fix}")
    if is_seen.any():
        notes.append(
            f"{is_seen.sum():,} scores in {path.name} are left out, since its model was trained or validated on "
            "their dates."
        )
    return rows[~is_seen]


def _one_for_each_sample(rows: pd.DataFrame, file: SideFile, used: list[str]) -> pd.DataFrame:
    """Keep one score for each sample, and refuse two for one date.

    A weekend's score gives way to that of the Friday, which cannot have known more than the prices.
    """
    if not rows["end_row"].duplicated().any():
        return rows
    moved_date = rows["date"].where(rows["is_moved"])
    repeated = rows["row"][rows.assign(moved_date=moved_date).duplicated(["end_row", "moved_date"], keep=False)]
    for _, pair in repeated.groupby([rows["end_row"], moved_date], dropna=False):
        if rows["date"][pair.index].nunique() > 1:
            place = file.rows.place(pair.iloc[1], "")
            raise UserError(f"{place}: this stock has two scores for one row of the data. Give each period's last.")
        raise file.conflict(pair.iloc[0], pair.iloc[1], "another score has the same stock and date", used)
    return rows.sort_values("date", kind="stable").drop_duplicates("end_row")
