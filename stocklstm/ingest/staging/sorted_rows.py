"""Find the table's calendar, and put the staged records in its order, with one row for each stock and day."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.external_sort import first_rows, group_starts, sorted_by
from stocklstm.ingest.periods import Period, period_dates
from stocklstm.ingest.read.chunks import read_chunks
from stocklstm.ingest.read.dates import are_different_times, in_timezone, parse_dates, shifted_dates_doubt
from stocklstm.ingest.read.find_header import is_value
from stocklstm.ingest.read.header import Place
from stocklstm.ingest.read.vocabulary import Vocabulary
from stocklstm.ingest.staging.records import Staged, stock_ranks
from stocklstm.ingest.table import day_in_keys, stock_day_keys, stock_in_keys

_LEAST_DAYS_IN_PERIOD = 5  # rows that are fewer days apart are never grouped into periods

_MOST_COLUMNS_SHOWN = 3


@dataclass(frozen=True)
class StockChunk:
    """All rows of some stocks, sorted by stock and day."""

    stock: np.ndarray  # the stock's index in the table's ids
    day: np.ndarray  # the date's index in the calendar. Without dates, the row's number within its stock.
    class_code: np.ndarray  # as `ClassColumn` gave it
    values: dict[str, np.ndarray]  # by column
    place: Callable[[int], Place]  # a row's file and line


class SortedRows:
    """The staged rows in the table's order, with the table's ids, calendar and period."""

    def __init__(self, staged: Staged, job: Job) -> None:
        self.staged = staged
        self._headers = job.headers
        self._date_format = job.options.date_format
        self._ranks = stock_ranks(staged.stocks)
        self.ids = [staged.stocks.words[code] for code in np.argsort(self._ranks)]
        self.calendar: np.ndarray | None = None  # the sorted and distinct dates. A `day` is an index into them.
        if "date" in staged.wanted.roles:
            self.calendar, self._day_of_code, self._moved_rows = _find_calendar(staged, job)
        self.period = Period.of(self.calendar)
        self.cut = job.tail.cut(self.calendar, self.period) if job.tail else None  # the pipelines apply it
        self.rows_read = staged.records.rows

    def read(self, counts: Counter[str]) -> Iterator[StockChunk]:
        """Yield the sorted rows in chunks of whole stocks.

        This may be done more than once, but only one scan should be given the job's `counts`.
        """
        if self.calendar is not None:
            counts[f"rows between the usual dates, counted in their {self.period.name}"] += self._moved_rows
        for records in self.staged.records.chunks():
            # From here on, `stock` is no code but a place in `ids`. Below, `date` becomes a day in the same way.
            records["stock"] = self._ranks[records["stock"]]
            if self.calendar is not None:
                records = sorted_by(records, self._sort_keys(records))
                records = self._without_repeats(records, counts)
                records["date"] = self._day_of_code[records["date"]]
            else:
                records = records[np.lexsort([records["row"], records["file"], records["stock"]])]
                records["date"] = np.arange(len(records)) - first_rows(records["stock"])
            yield self._as_chunk(records)

    def _as_chunk(self, records: np.ndarray) -> StockChunk:
        """Return the records as a chunk. Every field is copied, since a view would keep all of them in memory."""
        columns = np.ascontiguousarray(records["values"].T)
        return StockChunk(
            stock=records["stock"].copy(),
            day=records["date"].copy(),
            class_code=records["label"].copy(),
            values=dict(zip(self.staged.wanted.values, columns, strict=True)),
            place=partial(self._place, records["file"].copy(), records["row"].copy()),
        )

    def _place(self, files: np.ndarray, rows_in_file: np.ndarray, row: int) -> Place:
        return Place(self._headers[int(files[row])], int(rows_in_file[row]))

    def _sort_keys(self, records: np.ndarray) -> np.ndarray:
        """Return keys that sort by stock, then day. A CIZ delisting row sorts after a trading row of its date."""
        # Days are doubled, which leaves the odd number after each for its delisting row.
        keys = stock_day_keys(records["stock"], 2 * self._day_of_code[records["date"]])
        if "delisting_flag" in self.staged.wanted.roles:
            column = self.staged.wanted.values.index(self.staged.wanted.roles["delisting_flag"])
            keys += records["values"][:, column] > 0
        return keys

    def _without_repeats(self, records: np.ndarray, counts: Counter[str]) -> np.ndarray:
        """Merge the rows of one stock and day, and refuse them if they differ in a column that is used."""
        keys = self._sort_keys(records)
        repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
        if not len(repeats):
            return records
        first = records[repeats - 1]
        again = records[repeats]
        both_blank = np.isnan(first["values"]) & np.isnan(again["values"])
        values_differ = (first["values"] != again["values"]) & ~both_blank
        values_differ[:, len(self.staged.wanted.needed_values) :] = False
        differs = np.column_stack([values_differ, first["label"] != again["label"]])
        if differs.any():
            repeat, column = np.argwhere(differs)[0]
            row = repeats[repeat]
            raise self._conflict(records[row - 1 : row + 1], int(column))
        counts["repeated rows merged"] += len(repeats)
        return np.delete(records, repeats)

    def _conflict(self, pair: np.ndarray, column: int) -> UserError:
        """Return the error for two records that differ in this `column`."""
        stock = self.ids[int(pair["stock"][0])]
        places = [self._place(pair["file"], pair["row"], row) for row in (0, 1)]
        times = [self.staged.dates.words[code] for code in pair["date"]]
        codes_of_day = np.flatnonzero(self._day_of_code == self._day_of_code[pair["date"][0]])
        spellings_of_day = [self.staged.dates.words[code] for code in codes_of_day]
        if times[0] != times[1] and are_different_times(spellings_of_day, self._date_format):
            cause = f"stock {stock!r} has rows for {times[0]} and {times[1]}, so the file is intraday"
            return UserError(f"{places[1]}: {cause}. Resample it to one row for each stock and day.")

        assert self.calendar is not None
        date = self.calendar[self._day_of_code[pair["date"][0]]]
        name, cells = self._cells(pair, column)
        used = [name, *self.staged.wanted.needed_values, *self.staged.wanted.roles.values()]
        return UserError(
            f"Stock {stock!r} has two different rows for {date}. {telling_apart(places, used, '--data.id_column')}\n"
            f"  {places[0]}: {name!r} is {cells[0]}\n"
            f"  {places[1]}: {name!r} is {cells[1]}"
        )

    def _cells(self, records: np.ndarray, column: int) -> tuple[str, list[str]]:
        """Return a column's name, and its cells as text. The class comes after the last of the `values`."""
        if column < len(self.staged.wanted.values):
            return self.staged.wanted.values[column], [str(value) for value in records["values"][:, column]]
        class_column = self.staged.class_column
        assert class_column
        return str(class_column.name), [class_column.spelling(code) for code in records["label"]]


def _find_calendar(staged: Staged, job: Job) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the table's dates, the day of each date code, and the number of rows that moved to their period's date."""
    dates, day_of_code = np.unique(_date_of_each_code(staged.dates, job), return_inverse=True)
    period_date, rows_on_date = _period_of_each_date(staged, dates, day_of_code)
    moved_rows = int(rows_on_date[period_date != dates].sum())
    calendar, day_of_code = np.unique(period_date[day_of_code], return_inverse=True)
    return calendar, day_of_code, moved_rows


def _date_of_each_code(spellings: Vocabulary, job: Job) -> np.ndarray:
    words = spellings.words
    date_format = job.options.date_format
    dates = parse_dates(words, date_format, spellings.places)
    if job.options.timezone:
        return in_timezone(dates, words, date_format, job.options.timezone)
    doubt = shifted_dates_doubt(dates, words, date_format, "--data.timezone=Asia/Tokyo")
    if doubt:
        job.doubts.append(doubt)
    return dates


def _period_of_each_date(staged: Staged, dates: np.ndarray, day_of_code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the date of each date's period, and each date's number of rows.

    In a daily file each date is its own period. The first chunk shows that, and then the rows are not counted.
    """
    rows_on_date = np.zeros(len(dates), np.int64)
    # For each date, the first later day on which any of its stocks has a row. `len(dates)` stands for none.
    earliest_next_day = np.full(len(dates), len(dates))
    gaps = []  # calendar days between two rows of a stock
    for number, records in enumerate(staged.records.chunks()):
        keys = np.sort(stock_day_keys(records["stock"], day_of_code[records["date"]]))
        keys = keys[group_starts(keys)]  # np.unique is many times slower
        day = day_in_keys(keys)
        rows_with_next = np.flatnonzero(np.diff(stock_in_keys(keys)) == 0)  # all but each stock's last
        this_day = day[rows_with_next]
        next_day = day[rows_with_next + 1]
        gaps.append((dates[next_day] - dates[this_day]).astype(np.int32))
        if number == 0 and len(rows_with_next) and np.median(gaps[0]) < _LEAST_DAYS_IN_PERIOD:
            return dates, rows_on_date
        rows_on_date += np.bincount(day, minlength=len(dates))
        np.minimum.at(earliest_next_day, this_day, next_day)

    all_gaps = np.concatenate(gaps)
    spacing = float(np.median(all_gaps)) if len(all_gaps) else 0
    if spacing < _LEAST_DAYS_IN_PERIOD:
        return dates, rows_on_date
    return period_dates(dates, rows_on_date, earliest_next_day, spacing), rows_on_date


def telling_apart(places: Sequence[Place], used: Collection[str], id_option: str | None) -> str:
    """Say which other column tells two rows of one stock and date apart, and what to do. Often both are right.

    `used` are the columns that are read anyway, and `id_option` is the option that would name the stock's.
    """
    first, second = (_cells_of(place) for place in places)
    differing = [name for name in first if name not in used and first[name] != second.get(name, first[name])]
    # A code or a name tells rows apart. Another figure merely differs too.
    telling = [name for name in differing if not _is_figure(first[name]) and not _is_figure(second[name])]
    if not telling:
        return "No other column tells them apart. Find out from the source which is right, and correct the other."
    shown = "; ".join(f"{name!r} ({first[name]!r} and {second[name]!r})" for name in telling[:_MOST_COLUMNS_SHOWN])
    fix = f"Export the rows of one {telling[0]!r}"
    if id_option == "--data.id_column":
        fix = f"Choose one with {console.command_line(f'--data.keep={{{telling[0]}: [{first[telling[0]]}]}}')}"
    if id_option:
        fix += f" or, if that column names the stock, give it as {id_option}"
    return f"They are told apart by {shown}. {fix}."


def _is_figure(cell: str) -> bool:
    return is_value(cell) and "." in cell.rstrip("0").rstrip(".")


def _cells_of(place: Place) -> dict[str, str]:
    """Read a whole row again, since only some of its columns were kept."""
    header = place.header
    if header.wide:
        return {}
    names = [name for name in header.names if header.cells.count(name) == 1]
    with closing(read_chunks(header, names)) as chunks:
        for chunk in chunks:
            for row in np.flatnonzero(chunk.rows == place.row):
                return {
                    name: (cells[row].cast(pa.string()).as_py() or "").strip()[:30]
                    for name, cells in chunk.columns.items()
                }
    return {}
