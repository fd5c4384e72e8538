"""Match scores that were made elsewhere, or by `predict`, to our samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.data.convert.column_names import BASIC_NAMES
from stocklstm.data.convert.roles import Roles
from stocklstm.data.convert.side_files.reader import SideReader, known_names
from stocklstm.data.convert.side_files.side_file import SideFile
from stocklstm.data.finding_rows import NO_ROW, days_of, find_rows
from stocklstm.data.read.raw_chunk import folded
from stocklstm.data.table import Table
from stocklstm.data.windows.seen import SEEN_PERIODS
from stocklstm.errors import UserError

_NEEDED_NAMES = {
    "date": f"{BASIC_NAMES['date']} yyyymm month",
    "score": "score prediction pred signal forecast yhat",
}
_NAMES = _NEEDED_NAMES | {"period": "period", "forward_return": "forwardreturn", "label": "label"}


@dataclass(frozen=True)
class Scores:
    # Of those that belong to one of our samples: the `score` and, in a file from `predict`, its `forward_return`.
    by_end_row: pd.DataFrame
    unmatched: int
    has_periods: bool  # the file says which rows its model has seen
    notes: list[str]


def read_scores(reader: SideReader, table: Table, end_rows: np.ndarray) -> Scores:
    """The file's scores for the windows that end on `end_rows`."""
    path = Path(reader.options.path)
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
    """A weekend's score gives way to that of the Friday, which cannot have known more than the prices."""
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
