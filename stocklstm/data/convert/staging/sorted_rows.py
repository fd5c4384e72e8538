"""Put staged records in the table's order, one row for each stock and day."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.data.convert.conflicts import telling_apart
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.convert.staging.calendar import Calendar, find_calendar
from stocklstm.data.convert.staging.records import Staged, stock_ranks
from stocklstm.data.external_sort import first_rows, sorted_by
from stocklstm.data.periods import Period
from stocklstm.data.read.header import Place
from stocklstm.data.read.times import are_different_times
from stocklstm.errors import UserError


@dataclass(frozen=True)
class StockChunk:
    """All rows of some stocks, sorted by stock and day."""

    stock: np.ndarray  # the stock's index in the table's ids
    day: np.ndarray  # the date's index in the calendar. Without dates, the row's number within its stock.
    class_code: np.ndarray  # as `ClassColumn` gave it
    values: dict[str, np.ndarray]  # by column
    place: Callable[[int], Place]  # a row's file and line


class SortedRows:
    def __init__(self, staged: Staged, job: Job) -> None:
        self._staged = staged
        self._headers = job.headers
        self._date_format = job.options.date_format
        self._ranks = stock_ranks(staged.stocks)
        self._calendar = find_calendar(staged, job) if "date" in staged.roles else None
        self.ids = [staged.stocks.words[code] for code in np.argsort(self._ranks)]
        self.calendar = self._calendar.dates if self._calendar else None
        self.period = self._calendar.period if self._calendar else Period.of(None)
        self.rows_read = staged.records.rows

    def read(self, counts: Counter[str]) -> Iterator[StockChunk]:
        """Scan the rows. This may be done more than once, but only one scan should be given the job's `counts`."""
        if self._calendar:
            counts[f"rows between the usual dates, counted in their {self.period.name}"] += self._calendar.moved_rows
        for records in self._staged.records.chunks():
            # From here on, `stock` is no code but a place in `ids`. Below, `date` becomes a day in the same way.
            records["stock"] = self._ranks[records["stock"]]
            if self._calendar:
                records = sorted_by(records, self._sort_keys(records, self._calendar))
                records = self._without_repeats(records, self._calendar, counts)
                records["date"] = self._calendar.day_of_code[records["date"]]
            else:
                records = records[np.lexsort([records["row"], records["file"], records["stock"]])]
                records["date"] = np.arange(len(records)) - first_rows(records["stock"])
            yield self._as_chunk(records)

    def _as_chunk(self, records: np.ndarray) -> StockChunk:
        """Every field is copied, since a view would keep all of `records` in memory."""
        columns = np.ascontiguousarray(records["values"].T)
        return StockChunk(
            stock=records["stock"].copy(),
            day=records["date"].copy(),
            class_code=records["label"].copy(),
            values=dict(zip(self._staged.columns, columns, strict=True)),
            place=partial(self._place, records["file"].copy(), records["row"].copy()),
        )

    def _place(self, files: np.ndarray, rows_in_file: np.ndarray, row: int) -> Place:
        return Place(self._headers[int(files[row])], int(rows_in_file[row]))

    def _sort_keys(self, records: np.ndarray, calendar: Calendar) -> np.ndarray:
        """By stock, then day. A CIZ delisting row may share the last trading row's date, and sorts after it."""
        # Days are doubled, which leaves the odd number after each for its delisting row.
        keys = stock_day_keys(records["stock"], 2 * calendar.day_of_code[records["date"]])
        if "delisting_flag" in self._staged.roles:
            column = self._staged.columns.index(self._staged.roles["delisting_flag"])
            keys += records["values"][:, column] > 0
        return keys

    def _without_repeats(self, records: np.ndarray, calendar: Calendar, counts: Counter[str]) -> np.ndarray:
        """Two rows of one stock and day become one, if they agree in the columns that are used."""
        keys = self._sort_keys(records, calendar)
        repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        if not len(repeats):
            return records
        first = records[repeats - 1]
        again = records[repeats]
        both_blank = np.isnan(first["values"]) & np.isnan(again["values"])
        values_differ = (first["values"] != again["values"]) & ~both_blank
        values_differ[:, self._staged.needed_columns :] = False
        differs = np.column_stack([values_differ, first["label"] != again["label"]])
        if differs.any():
            repeat, column = np.argwhere(differs)[0]
            row = repeats[repeat]
            raise self._conflict(records[row - 1 : row + 1], int(column), calendar)
        counts["repeated rows merged"] += len(repeats)
        return np.delete(records, repeats)

    def _conflict(self, pair: np.ndarray, column: int, calendar: Calendar) -> UserError:
        """The error for two records that differ in this `column`."""
        stock = self.ids[int(pair["stock"][0])]
        places = [self._place(pair["file"], pair["row"], row) for row in (0, 1)]
        times = [self._staged.dates.words[code] for code in pair["date"]]
        codes_of_day = np.flatnonzero(calendar.day_of_code == calendar.day_of_code[pair["date"][0]])
        spellings_of_day = [self._staged.dates.words[code] for code in codes_of_day]
        if times[0] != times[1] and are_different_times(spellings_of_day, self._date_format):
            cause = f"stock {stock!r} has rows for {times[0]} and {times[1]}, so the file is intraday"
            return UserError(f"{places[1]}: {cause}. Resample it to one row for each stock and day.")

        date = calendar.dates[calendar.day_of_code[pair["date"][0]]]
        name, cells = self._cells(pair, column)
        used = [name, *self._staged.columns[: self._staged.needed_columns], *self._staged.roles.values()]
        return UserError(
            f"Stock {stock!r} has two different rows for {date}. {telling_apart(places, used, '--data.id_column')}\n"
            f"  {places[0]}: {name!r} is {cells[0]}\n"
            f"  {places[1]}: {name!r} is {cells[1]}"
        )

    def _cells(self, records: np.ndarray, column: int) -> tuple[str, list[str]]:
        """A column's name, and its cells as text. The class comes after the last of the `values`."""
        if column < len(self._staged.columns):
            return self._staged.columns[column], [str(value) for value in records["values"][:, column]]
        class_column = self._staged.class_column
        assert class_column
        return str(class_column.name), [class_column.spelling(code) for code in records["label"]]
