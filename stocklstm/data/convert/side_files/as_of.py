"""Give each row the values of a joined file as they were known on the row's date."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.data.convert.job import Job
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.convert.rows import Rows
from stocklstm.data.convert.side_files.joins import JoinedFile
from stocklstm.data.convert.staging.sorted_rows import SortedRows
from stocklstm.data.read.side_files import ABSENT
from stocklstm.errors import UserError

_ALL_STOCKS = 0  # stands for the stock in a file that is joined by date alone


class AsOfJoin:
    """Adds a joined file's features to each chunk. A release is a row of that file, from the day that it is known.

    Rows and releases are matched by one integer for the stock and the date, since both are sorted that way, and
    `merge_asof` with `by` would need them sorted by date. No value passes from one stock to the next, because two
    stocks' keys lie further apart than any `max_age`.
    """

    def __init__(self, joined: JoinedFile, rows: SortedRows, job: Job) -> None:
        if rows.calendar is None:
            raise UserError("--data.join needs dates, and the data has none. Name them with --data.date_column.")
        self._joined = joined
        self._calendar = rows.calendar
        self._counts = job.counts

        releases = _releases(joined, rows.ids)
        job.counts["joined rows without a date, left out"] += int(np.isnat(joined.known_from).sum())
        last_day = joined.known_from[releases.row].max(initial=rows.calendar[0]) + joined.max_age
        if last_day < rows.calendar[-1]:
            job.warnings.append(f"{joined.source} has run out by {last_day}, so its features are blank from then on.")

        releases = _without_late_filings(releases)
        # A blank does not replace a known value, so each feature has releases of its own.
        self._features = {
            name: pd.Series(joined.values[name][releases.row], releases.key.to_numpy(), name="value").dropna()
            for name in sorted(joined.values)
            if name in job.joined_features
        }

    def add_features(self, rows: Rows) -> Rows:
        if self._joined.id_columns:
            added = self._known_on(rows.stock, self._calendar[rows.day])
        else:
            by_day = self._known_on(np.full(len(self._calendar), _ALL_STOCKS), self._calendar)
            added = {name: values[rows.day] for name, values in by_day.items()}
        for values in added.values():
            self._counts["joined values that are not yet known or too old, left blank"] += int(np.isnan(values).sum())
        return replace(rows, features=rows.features | added)

    def _known_on(self, stock: np.ndarray, dates: np.ndarray) -> dict[str, np.ndarray]:
        """Each feature's latest value, or NaN if it has none that is at most `max_age` old."""
        wanted = pd.DataFrame(index=_keys(stock, dates))
        known = {}
        for name, values in self._features.items():
            merged = pd.merge_asof(wanted, values, left_index=True, right_index=True, tolerance=self._joined.max_age)
            known[name] = merged["value"].to_numpy()
        return known


def _keys(stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    return stock_day_keys(stock, dates.astype(np.int64))


def _releases(joined: JoinedFile, ids: list[str]) -> pd.DataFrame:
    """The file's dated rows about stocks of the table: each one's `row`, `stock`, `key` and `period_end`."""
    if joined.id_columns:
        pairs = joined.file.stocks(joined.id_columns, ids)
    else:
        pairs = pd.DataFrame({"row": range(len(joined.known_from)), "stock": _ALL_STOCKS})
    has_date = ~np.isnat(joined.known_from)[pairs.row]
    pairs = pairs[has_date & (pairs.stock != ABSENT)]
    return pairs.assign(
        key=_keys(pairs.stock.to_numpy(), joined.known_from[pairs.row]),
        period_end=joined.period_end[pairs.row],
    )


def _without_late_filings(releases: pd.DataFrame) -> pd.DataFrame:
    """Sort by key, and drop each release that follows one about a later period. On one day, the latest period wins."""
    releases = releases.sort_values(["key", "period_end"])
    latest_so_far = releases.groupby("stock").period_end.cummax()
    is_late = releases.period_end < latest_so_far  # false where the period's end is blank
    return releases[~is_late]
