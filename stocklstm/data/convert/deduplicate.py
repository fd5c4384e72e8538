"""Put staged records in the table's order, one row for each stock and day."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.data.convert.staging import Staging
from stocklstm.data.external_sort import first_rows, sorted_by
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.header import Header, Place
from stocklstm.errors import UserError


@dataclass(frozen=True)
class StockChunk:
    """All rows of some stocks, sorted by stock and day."""

    stock: np.ndarray  # the stock's place in the table
    day: np.ndarray  # the date's place in the calendar
    label: np.ndarray  # the label's code
    values: dict[str, np.ndarray]  # by column
    place: Callable[[int], Place]  # a row's file and line


class SortedRows:
    def __init__(self, staging: Staging, headers: list[Header], date_format: str | None) -> None:
        self._staging, self._headers = staging, headers
        self._ranks = staging.stock_ranks()
        self.ids = [staging.stocks.words[code] for code in np.argsort(self._ranks)]
        self.calendar: np.ndarray | None = None
        if "date" in staging.schema.roles:
            dates = parse_dates(staging.dates.words, date_format, staging.dates.places)
            self.calendar, self._day_of_code = np.unique(dates, return_inverse=True)

    def read(self, counts: Counter[str]) -> Iterator[StockChunk]:
        for records in self._staging.chunks():
            records["stock"] = self._ranks[records["stock"]]
            if self.calendar is None:
                records = records[np.lexsort([records[key] for key in ("row", "file", "stock")])]
                records["date"] = np.arange(len(records)) - first_rows(records["stock"])
            else:
                records["date"] = self._day_of_code[records["date"]]
                records = self._one_row_a_day(records, counts)
            values = dict(zip(self._staging.columns, np.ascontiguousarray(records["values"].T), strict=True))
            stock, day, label = (records[key].copy() for key in ("stock", "date", "label"))
            origins = {key: records[key].copy() for key in ("file", "row")}  # a view would keep all the records
            yield StockChunk(stock, day, label, values, partial(self._place, origins))

    def _place(self, records: np.ndarray | dict[str, np.ndarray], row: int) -> Place:
        return Place(self._headers[int(records["file"][row])], int(records["row"][row]))

    def _one_row_a_day(self, records: np.ndarray, counts: Counter[str]) -> np.ndarray:
        records = sorted_by(records, self._keys(records))
        keys = self._keys(records)
        repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        if not len(repeats):
            return records
        first, again = records[repeats - 1], records[repeats]
        same = (first["values"] == again["values"]) | (np.isnan(first["values"]) & np.isnan(again["values"]))
        differs = np.column_stack([~same, first["label"] != again["label"]])
        if differs.any():
            pair, column = np.argwhere(differs)[0]
            raise self._conflict(records, int(repeats[pair]), int(column))
        counts["repeated rows merged"] += len(repeats)
        return np.delete(records, repeats)

    def _keys(self, records: np.ndarray) -> np.ndarray:
        """Stock, then day. CIZ may date a delisting row like the last trading row; it stays apart, and last."""
        keys = (records["stock"].astype(np.int64) << 32) + 2 * records["date"]
        if flag := self._staging.schema.roles.get("delisting_flag"):
            keys += records["values"][:, self._staging.columns.index(flag)] == 1
        return keys

    def _conflict(self, records: np.ndarray, repeat: int, column: int) -> UserError:
        staging, first, again = self._staging, records[repeat - 1], records[repeat]
        assert self.calendar is not None
        if column < len(staging.columns):
            name, values = staging.columns[column], [str(row["values"][column]) for row in (first, again)]
        else:
            words = [*staging.labels.words, "blank"]
            name, values = str(staging.schema.label), [words[row["label"]] for row in (first, again)]
        places = [self._place(records, row) for row in (repeat - 1, repeat)]
        stock, fix = self.ids[int(first["stock"])], "Delete the wrong row"
        if "id" not in staging.schema.roles:
            fix += ", or name the column that tells the stocks apart with --data.id_column"
        return UserError(
            f"Stock {stock!r} has two different rows for {self.calendar[first['date']]}. {fix}.\n"
            f"  {places[0]}: {name!r} is {values[0]}\n  {places[1]}: {name!r} is {values[1]}"
        )
