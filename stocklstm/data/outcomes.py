"""The columns that predictions have beside the model's own: each window's id, date and outcome."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common.storage import FORMAT_VERSIONS
from stocklstm.data.frames import ATTRIBUTE, PANDAS_ATTRIBUTES
from stocklstm.data.windows.samples import LONGEST_CLOSURE_DAYS, Samples
from stocklstm.ingest.read.vocabulary import ABSENT, matching_key, namesakes
from stocklstm.ingest.table import FEATURE_FILE, NO_LABEL, Table, stock_day_keys

NO_ROW = -1


def outcomes(samples: Samples, end_rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield, for a group of stocks at a time, its end rows and a table of their ids, dates and outcomes."""
    table = samples.table
    names = ["id", "date", *(name for name in ("forward_return", "market_cap") if name in table.columns)]
    if table.label and table.classes:
        names.append(table.label)
    for rows, chunk in table.chunks(names):
        first, stop = np.searchsorted(end_rows, [rows.start, rows.stop])
        if first < stop:
            yield end_rows[first:stop], _outcomes_in(chunk, rows.start, samples, end_rows[first:stop])


def as_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False)


def _outcomes_in(chunk: pa.Table, first_row: int, samples: Samples, end_rows: np.ndarray) -> pa.Table:
    table = samples.table
    lag = samples.options.label_lag
    own_rows = end_rows - first_row
    # The label and the return are `lag` rows after the end row, since the trade comes that many days later.
    outcome_rows = own_rows + lag
    columns = {"id": chunk["id"].take(own_rows), "date": chunk["date"].take(own_rows)}
    if table.label and table.classes:  # as the file spells them, and not by their numbers
        is_unlabelled = samples.labels[end_rows] == NO_LABEL
        columns["label"] = chunk[table.label].take(pa.array(outcome_rows, mask=is_unlabelled))
    elif table.label:
        columns["label"] = pa.array(samples.labels[end_rows], from_pandas=True)
    if "forward_return" in table.columns:
        is_another_stock = table.stock_of(end_rows + lag) != table.stock_of(end_rows)
        columns["forward_return"] = chunk["forward_return"].take(pa.array(outcome_rows, mask=is_another_stock))
    if "market_cap" in table.columns:
        columns["market_cap"] = chunk["market_cap"].take(own_rows)
    return pa.table(columns)


@dataclass(frozen=True)
class LabelFacts:
    """The label that scores forecast. It is in a DataFrame's `attrs`, and in Parquet where pandas keeps those."""

    horizon: int
    label_lag: int
    period: str
    target: str
    column: str | None  # the label's, in a feature file

    @classmethod
    def of(cls, samples: Samples) -> "LabelFacts":
        table = samples.table
        column = table.label if table.kind == FEATURE_FILE else None
        return cls(table.horizon, samples.options.label_lag, table.period.name, samples.options.target, column)

    @classmethod
    def in_file(cls, path: Path) -> "LabelFacts | None":
        """Read them from a Parquet file. Return None for another kind of file, or one that lacks them."""
        try:
            stored = json.loads(pq.read_schema(path).metadata[PANDAS_ATTRIBUTES])[ATTRIBUTE]
            return cls(**{name: stored[name] for name in cls.__annotations__})
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            return None

    def as_attributes(self) -> dict[str, Any]:
        return {ATTRIBUTE: {"format_version": FORMAT_VERSIONS["predictions"], **asdict(self)}}

    def as_metadata(self) -> dict[bytes, str]:
        return {PANDAS_ATTRIBUTES: json.dumps(self.as_attributes())}


# Finding rows by stock and date. Rows of two tables, or of a table and a file, are never paired by position.


def find_rows(table: Table, end_rows: np.ndarray, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the one of `end_rows` that has each stock and day, or NO_ROW. Both are as the table numbers them."""
    ours = pd.Index(stock_day_keys(table.stock_of(end_rows), table.index["day"][end_rows]))
    places = ours.get_indexer(stock_day_keys(stock, day))
    return np.where((places >= 0) & (stock != ABSENT) & (day != ABSENT), end_rows[places], NO_ROW)


def same_rows(table: Table, end_rows: np.ndarray, other: Table, other_rows: np.ndarray) -> np.ndarray:
    """Return, for each of another table's rows, the one of `end_rows` with the same stock and date, or NO_ROW."""
    stock = _places_of(other.ids, table.ids)[other.stock_of(other_rows)]
    their_days = days_of(table, other.calendar, allow_closures=False) if table.dates else other.calendar
    return find_rows(table, end_rows, stock, their_days[other.index["day"][other_rows]])


def days_of(table: Table, dates: np.ndarray, allow_closures: bool = True) -> np.ndarray:
    """Return the day of the calendar that each date means, or ABSENT.

    In monthly data, any day stands for its month. Elsewhere, a day on which the market is closed may stand for the last
    one on which it was open.
    """
    is_monthly_or_longer = table.period.calendar_days > 27
    unit = "datetime64[M]" if is_monthly_or_longer else "datetime64[D]"
    calendar = table.calendar.astype(unit)
    dates = dates.astype(unit)
    day = np.searchsorted(calendar, dates, side="right") - 1
    later_by = (dates - calendar[day]).astype(np.int64)
    is_found = later_by == 0
    if allow_closures and table.period.name == "day":
        is_found |= later_by <= LONGEST_CLOSURE_DAYS
    elif allow_closures and not is_monthly_or_longer:
        is_found |= np.busday_offset(dates, 0, roll="backward") <= calendar[day]
    return np.where(is_found & (day >= 0), day, ABSENT)


def _places_of(stocks: Sequence[Any], ids: Sequence[Any]) -> np.ndarray:
    """Find each stock among `ids`. The same spelling wins, since a file may have both BRK.B and BRK-B."""
    by_spelling = {str(stock): place for place, stock in enumerate(ids)}
    cased = {matching_key(stock) for stock in [*namesakes(stocks), *namesakes(ids)]}
    by_key = {matching_key(stock, cased): place for place, stock in enumerate(ids)}
    return np.array([by_spelling.get(str(stock), by_key.get(matching_key(stock, cased), ABSENT)) for stock in stocks])
