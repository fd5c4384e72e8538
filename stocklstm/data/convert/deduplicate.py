"""Put staged records in the table's order, one row for each stock and day."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.staging import Staging
from stocklstm.data.external_sort import first_rows, sorted_by
from stocklstm.data.periods import Period, period_dates
from stocklstm.data.read.dates import in_timezone, looks_shifted, parse_dates
from stocklstm.data.read.header import Header, Place
from stocklstm.errors import UserError

_LEAST_DAYS_IN_PERIOD = 5  # rows that are closer keep their own dates


@dataclass(frozen=True)
class StockChunk:
    """All rows of some stocks, sorted by stock and day."""

    stock: np.ndarray  # the stock's index in the table's ids
    day: np.ndarray  # the date's index in the calendar
    label: np.ndarray  # the label's code
    values: dict[str, np.ndarray]  # by column
    place: Callable[[int], Place]  # a row's file and line


class SortedRows:
    def __init__(
        self, staging: Staging, headers: list[Header], options: ReadingOptions, corrections: Corrections
    ) -> None:
        self._staging, self._headers = staging, headers
        self._ranks = staging.stock_ranks()
        self.ids = [staging.stocks.words[code] for code in np.argsort(self._ranks)]
        self.calendar: np.ndarray | None = None
        self.period, self._moved_rows = Period.of(None), 0
        if "date" in staging.schema.roles:
            dates = self._dates(options)
            self.calendar, self._day_of_code = np.unique(dates, return_inverse=True)
            periods, rows = self._period_dates(self.calendar)
            self.period = Period.of(np.unique(periods))
            moved = int(rows[periods != self.calendar].sum())
            if moved and corrections.apply(2, f"each date of a few stocks counts as a whole {self.period.name}"):
                self.calendar, self._day_of_code = np.unique(periods[self._day_of_code], return_inverse=True)
                self._moved_rows = moved

    def _dates(self, options: ReadingOptions) -> np.ndarray:
        words = self._staging.dates.words
        dates = parse_dates(words, options.date_format, self._staging.dates.places)
        if options.timezone:
            return in_timezone(dates, words, options.date_format, options.timezone)
        if looks_shifted(dates, words, options.date_format):
            self._staging.schema.warnings.append(
                f"the file has evenings before market days or months, such as {words[0]!r}. If local midnight was "
                "saved as UTC, dates are a day early: name the exchange's zone, as in --data.timezone=Asia/Tokyo."
            )
        return dates

    def _period_dates(self, dates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each date's period, and its number of rows. A daily file shows itself in the first chunk."""
        rows, next_date = np.zeros(len(dates), np.int64), np.full(len(dates), len(dates))
        spacings = []
        for records in self._staging.chunks():
            keys = np.unique((records["stock"].astype(np.int64) << 32) + self._day_of_code[records["date"]])
            day, follows = keys & 0xFFFFFFFF, np.flatnonzero(np.diff(keys >> 32) == 0)
            spacings.append((dates[day[follows + 1]] - dates[day[follows]]).astype(np.int32))
            if len(spacings) == 1 and len(follows) and np.median(spacings[0]) < _LEAST_DAYS_IN_PERIOD:
                return dates, rows
            rows += np.bincount(day, minlength=len(dates))
            np.minimum.at(next_date, day[follows], day[follows + 1])
        spacing = float(np.median(np.concatenate(spacings))) if sum(map(len, spacings)) else 0
        return period_dates(dates, rows, next_date, spacing) if spacing >= _LEAST_DAYS_IN_PERIOD else dates, rows

    def read(self, counts: Counter[str]) -> Iterator[StockChunk]:
        counts[f"rows between the usual dates, counted in their {self.period.name}"] += self._moved_rows
        for records in self._staging.chunks():
            records["stock"] = self._ranks[records["stock"]]
            if self.calendar is None:
                records = records[np.lexsort([records[key] for key in ("row", "file", "stock")])]
                records["date"] = np.arange(len(records)) - first_rows(records["stock"])
            else:
                records = self._one_row_a_day(records, counts)
                records["date"] = self._day_of_code[records["date"]]
            values = dict(zip(self._staging.columns, np.ascontiguousarray(records["values"].T), strict=True))
            stock, day, label = (records[key].copy() for key in ("stock", "date", "label"))
            origins = {key: records[key].copy() for key in ("file", "row")}  # a view would keep `records` alive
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
        """Sort keys: stock, then day. A CIZ delisting row may share the last trading row's date, and sorts after it."""
        keys = (records["stock"].astype(np.int64) << 32) + 2 * self._day_of_code[records["date"]]
        if flag := self._staging.schema.roles.get("delisting_flag"):
            keys += records["values"][:, self._staging.columns.index(flag)] > 0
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
        times = [staging.dates.words[row["date"]] for row in (first, again)]
        if times[0] != times[1] and any(":" in time for time in times):
            cause = f"stock {stock!r} has rows for {times[0]} and {times[1]}, so the file is intraday"
            return UserError(f"{places[1]}: {cause}. Keep one row for each stock and day, such as the last.")
        return UserError(
            f"Stock {stock!r} has two different rows for {self.calendar[self._day_of_code[first['date']]]}. {fix}.\n"
            f"  {places[0]}: {name!r} is {values[0]}\n  {places[1]}: {name!r} is {values[1]}"
        )
