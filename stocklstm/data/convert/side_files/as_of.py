"""Give each row the values of a joined file as they were known on the row's date."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.convert.rows import Rows
from stocklstm.data.convert.side_files.joins import JoinedFile
from stocklstm.data.convert.side_files.timing import settle_timing
from stocklstm.data.convert.staging.sorted_rows import SortedRows
from stocklstm.data.external_sort import group_starts
from stocklstm.data.periods import period_ends
from stocklstm.data.read.ids import ABSENT, matching_key
from stocklstm.errors import UserError

JOINED_CHUNK_BYTES = 48 << 20
_MOST_STOCKS = 0.5
_ALL_STOCKS = 0  # stands for the stock in a file that is joined by date alone


class AsOfJoin:
    """Adds a joined file's features to each chunk. A release is a row of that file, from the day that it is known.

    Rows and releases are matched by one integer for the stock and the date, since both are sorted that way. No value
    passes from one stock to the next, because two stocks' keys lie further apart than any `max_age`.
    """

    def __init__(self, joined: JoinedFile, rows: SortedRows, job: Job, stored: list[dict[str, Any]]) -> None:
        if rows.calendar is None:
            raise UserError("--data.join needs dates, and the data has none. Name them with --data.date_column.")
        self._joined = joined
        self._counts = job.counts
        self._names = [name for name in joined.values if name in job.joined_features]
        self._timing = settle_timing(joined, job, rows.period, stored)
        self._calendar = period_ends(rows.calendar) if self._timing.by_month else rows.calendar

        known_from = joined.dates + np.timedelta64(self._timing.lag, "D")
        with joined.reader.advising_own_keys():
            _require_no_overlooked_id(joined, rows.ids)
            releases = _releases(joined, known_from, rows.ids)
        matched = releases.stock.nunique()
        if joined.id_columns and matched < _MOST_STOCKS * len(rows.ids):
            cause = f"{joined.source} has rows for only {matched:,} of the data's {len(rows.ids):,} stocks"
            job.warnings.append(f"{cause}, so the others' features are blank. Check that both spell their ids alike.")
        job.counts["joined rows without a date, left out"] += int(np.isnat(known_from).sum())
        last_release = known_from[releases.row].max(initial=rows.calendar[0])
        last_day = last_release + np.timedelta64(self._timing.max_age, "D")
        if last_day < self._calendar[-1]:
            job.warnings.append(f"{joined.source} has run out by {last_day}, so its features are blank from then on.")

        releases = _without_late_filings(releases)
        self._keys = releases.key.to_numpy()
        self._rows = releases.row.to_numpy()

    @property
    def facts(self) -> dict[str, Any]:
        """What a checkpoint stores of it."""
        return {"features": self._names, **asdict(self._timing)}

    def describe(self) -> str:
        joined = self._joined
        key = f"stock and {joined.date_column}" if joined.id_columns else joined.date_column
        words = (
            f"{', '.join(self._names)} from {joined.source}, by {key}: used from {self._timing.lag} days after that "
            f"date (lag), for up to {self._timing.max_age} days (max_age)"
        )
        if self._timing.by_month:
            words += ", with each of the data's months counted at its end"
        if joined.left_out:
            words += f". Not joined, being text, codes, dates or labels: {', '.join(joined.left_out)}"
        return words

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
        wanted = _keys(stock, dates)
        max_age = self._timing.max_age
        nearby = slice(*np.searchsorted(self._keys, [wanted[0] - max_age, wanted[-1] + 1]))
        # A release that is too old for any row stands first, so that each row has one before it.
        keys = np.append(wanted[0] - max_age - 1, self._keys[nearby])
        newest = np.searchsorted(keys, wanted, side="right") - 1
        known = {}
        for name in sorted(self._names):
            values = np.append(np.float32("nan"), self._joined.values[name][self._rows[nearby]])
            # A blank does not replace a known value.
            latest = np.maximum.accumulate(np.arange(len(values)) * ~np.isnan(values))[newest]
            known[name] = np.where(wanted - keys[latest] <= max_age, values[latest], np.float32("nan"))
        return known


def in_chunks_for_joins(chunks: Iterable[Rows], joined_features: int) -> Iterator[Rows]:
    """The chunks were sized for the main file's columns. Cut them, between stocks, to hold the joined ones too."""
    most_rows = JOINED_CHUNK_BYTES // (4 * max(1, joined_features))
    for chunk in chunks:
        stock_starts = group_starts(chunk.stock)
        starts = stock_starts[group_starts(stock_starts // most_rows)]
        for start, stop in pairwise([*starts, len(chunk.stock)]):
            yield chunk.part(slice(start, stop))


def _keys(stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    return stock_day_keys(stock, dates.astype(np.int64))


def _require_no_overlooked_id(joined: JoinedFile, ids: list[str]) -> None:
    """Without an id, the rows of all stocks would make one series."""
    if joined.id_columns:
        return
    known = {matching_key(stock) for stock in ids}
    for name in joined.left_out:
        keys = set(joined.file.keys(name)) - {""}
        names_stocks = len(keys & known) > max(1, len(keys) / 2)
        if names_stocks and not joined.reader.rules.keeps(Fault.JOINED_ID_OVERLOOKED, file=joined.source, column=name):
            fix = f"Say so, as in {joined.reader.written_with('id_column', name)}"
            raise UserError(f"{joined.source}: the column {name!r} seems to name the stock. {fix}")


def _releases(joined: JoinedFile, known_from: np.ndarray, ids: list[str]) -> pd.DataFrame:
    """The file's dated rows about stocks of the table: each one's `row`, `stock`, `key` and `period_end`."""
    if joined.id_columns:
        pairs = joined.file.stocks(joined.id_columns, ids)
    else:
        pairs = pd.DataFrame({"row": range(len(known_from)), "stock": _ALL_STOCKS})
    is_used = ~np.isnat(known_from) & ~joined.is_superseded
    pairs = pairs[is_used[pairs.row] & (pairs.stock != ABSENT)]
    return pairs.assign(
        key=_keys(pairs.stock.to_numpy(), known_from[pairs.row]), period_end=joined.period_end[pairs.row]
    )


def _without_late_filings(releases: pd.DataFrame) -> pd.DataFrame:
    """Sort by key, and drop each release that follows one about a later period. On one day, the latest period wins."""
    releases = releases.sort_values(["key", "period_end"])
    latest_so_far = releases.groupby("stock").period_end.cummax()
    is_late = releases.period_end < latest_so_far  # false where the period's end is blank
    return releases[~is_late]
