"""Match scores that were made elsewhere to our samples."""

from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.schema import ROLES, find_roles, id_columns, simple_name
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.data.table import Table
from stocklstm.errors import UserError

_NAMES = {"date": f"{ROLES['date']} yyyymm month", "score": "score prediction pred signal forecast yhat"}


def read_scores(path: Path, table: Table, end_rows: np.ndarray) -> tuple[pd.Series, int]:
    """The scores of those of `end_rows` that the file has, by end row, and the number of scores in the file."""
    known = f"{ROLES['id']} {' '.join(_NAMES.values())}".split()
    with side_header(str(path), "against", None, lambda name: simple_name(name) in known) as header:
        roles, ids = find_roles(header, ReadingOptions(), _NAMES), id_columns(header)
        if not ids or len(roles) < 2:
            raise header.error("this is no file of predictions", "It needs the columns id, date and score.")
        file = SideFile.read(header, [*ids, *roles.values()], None)
        pairs, dates, scores = file.stocks(ids, table.ids), file.dates(roles["date"]), file.numbers(roles["score"])
        pairs = pairs[np.isfinite(scores)[pairs.row]]
        rows = find_rows(table, end_rows, pairs.stock.to_numpy(), dates[pairs.row])
        pairs, rows = pairs[rows >= 0], rows[rows >= 0]
        for row in pairs.row[pd.Index(rows).duplicated()]:
            raise UserError(
                f"{file.rows.place(row, roles['date'])}: this stock has two scores for that date. Keep one."
            )
    if not len(rows):
        ours = table.calendar[table.index["day"][end_rows]]
        cause = f"its scores run from {dates.min()} to {dates.max()}, and the samples from {ours.min()} to {ours.max()}"
        raise UserError(f"{path}: no sample in common: {cause}. A score's date is the last day that it used.")
    return pd.Series(scores[pairs.row], rows).sort_index(), int(np.isfinite(scores).sum())


def find_rows(table: Table, end_rows: np.ndarray, stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """For each stock and date, the one of `end_rows` that it means, or -1."""
    unit = "datetime64[M]" if table.period.calendar_days > 27 else "datetime64[D]"  # any day stands for its month
    ours = table.calendar.astype(unit).astype(np.int64)[table.index["day"][end_rows]]
    rows = pd.Series(end_rows, (table.stock_of(end_rows) << 32) + ours).groupby(level=0).last()
    return rows.reindex((stock.astype(np.int64) << 32) + dates.astype(unit).astype(np.int64), fill_value=-1).to_numpy()
