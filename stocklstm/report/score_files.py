"""Match scores that were made elsewhere to our samples."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, names_in, simple_name
from stocklstm.data.convert.roles import find_roles, id_columns
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.data.table import Table
from stocklstm.errors import UserError

NO_ROW = -1
_NAMES = {
    "date": f"{BASIC_NAMES['date']} yyyymm month",
    "score": "score prediction pred signal forecast yhat",
}


@dataclass(frozen=True)
class Scores:
    by_end_row: pd.Series  # those that belong to one of our samples
    in_file: int  # how many the file holds


def read_scores(path: Path, table: Table, end_rows: np.ndarray) -> Scores:
    """The file's scores for the windows that end on `end_rows`."""
    known = names_in({"id": BASIC_NAMES["id"], **_NAMES})
    with side_header(str(path), "against", None, lambda name: simple_name(name) in known) as header:
        roles = find_roles(header, ReadingOptions(), _NAMES)
        ids = id_columns(header)
        if not ids or roles.keys() != _NAMES.keys():
            raise header.error("this is no file of predictions", "It needs the columns id, date and score.")
        file = SideFile.read(header, [*ids, *roles.values()], None)
        stocks = file.stocks(ids, table.ids)
        dates = file.dates(roles["date"])
        scores = file.numbers(roles["score"])

        has_score = np.isfinite(scores)
        stocks = stocks[has_score[stocks["row"]]]
        file_rows = stocks["row"].to_numpy()
        our_rows = find_rows(table, end_rows, stocks["stock"].to_numpy(), dates[file_rows])
        is_matched = our_rows != NO_ROW
        file_rows = file_rows[is_matched]
        our_rows = our_rows[is_matched]

        repeated = file_rows[pd.Index(our_rows).duplicated()]
        if len(repeated):
            place = file.rows.place(repeated[0], roles["date"])
            raise UserError(f"{place}: this stock has two scores for that date. Keep one.")
    if len(our_rows) == 0:
        ours = table.calendar[table.index["day"][end_rows]]
        raise UserError(
            f"{path}: no sample in common: its scores run from {dates.min()} to {dates.max()}, and the samples from "
            f"{ours.min()} to {ours.max()}. A score's date is the last day that it used."
        )
    return Scores(pd.Series(scores[file_rows], our_rows).sort_index(), int(has_score.sum()))


def find_rows(table: Table, end_rows: np.ndarray, stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """For each stock and date, the one of `end_rows` that it means, or NO_ROW. `stock` is a place in `table.ids`."""
    is_monthly_or_longer = table.period.calendar_days > 27
    unit = "datetime64[M]" if is_monthly_or_longer else "datetime64[D]"  # any day stands for its month
    our_dates = table.calendar.astype(unit)[table.index["day"][end_rows]]
    our_keys = _as_one_number(table.stock_of(end_rows), our_dates)
    row_by_key = pd.Series(end_rows, our_keys).groupby(level=0).last()
    return row_by_key.reindex(_as_one_number(stock, dates.astype(unit)), fill_value=NO_ROW).to_numpy()


def _as_one_number(stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """Looking up one integer is far faster than looking up a pair."""
    return (stock.astype(np.int64) << 32) + dates.astype(np.int64)
