"""The converted table. Every kind of file becomes this, so windows and batches are made in one way for all."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.periods import Period, market_clock
from stocklstm.errors import UserError
from stocklstm.storage import read_json, stamp, write_json

NO_LABEL = -1
ClassValue = int | float | str
FEATURE_FILE = "feature file"  # the `kind` of a file that brings its own labels. The other kinds are the layouts'.
PARQUET = "table.parquet"
# What the report selects stocks by: price, traded_value and sic. It is no part of the fingerprint, and may be absent.
TRAITS = "traits.parquet"
INDEX = "index.bin"
FACTS = "table.json"
# What is needed of each row to find the windows. It is memory-mapped from index.bin, so start-up reads no Parquet.
INDEX_ROW = np.dtype([("day", "<i4"), ("label", "i1"), ("traded", "?"), ("eligible", "?")])


@dataclass(frozen=True)
class Table:
    """A folder of rows, sorted by stock and day. The fields after `folder` are the facts that table.json holds."""

    folder: Path
    source: str  # the path that was converted, as the user gave it
    kind: str
    returns: str | None  # for prices: where the returns came from, in words
    synthetic: bool
    fingerprint: str
    features: list[str]
    joins: list[str]  # how each file of data.join was joined, in words
    label: str | None
    classes: list[ClassValue]  # none if the label is a number
    own_features: list[str]  # those that are the file's columns, and not built in
    horizon: int  # the periods that a label reaches into, and so the purge
    span: float  # the periods that a label's return covers: 1 for five market days in a weekly file
    ids: list[Any]  # integers if all are, else text
    stock_rows: list[int]  # each stock's number of rows
    dates: list[str] | None  # None when the file has no date column
    largest: dict[str, float]  # each feature's largest absolute value
    left_out: dict[str, str]  # the file's columns that are not used, each with the reason
    period_facts: dict[str, Any]  # the fields of `period`
    counts: dict[str, int]  # the rows that each rule of reading and cleaning touched
    warnings: list[str]
    parquet_bytes: int
    # Those of `warnings` that tell where an older `data.reading_version` made the table differ from a new run's.
    kept_faults: list[str] = field(default_factory=list)
    # Those of `warnings` that come from looking at the features beside the labels.
    feature_warnings: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)  # the columns that are stored but never fed to the model
    join_timings: list[dict[str, Any]] = field(default_factory=list)  # each join's features, lag, max_age and by_month

    @classmethod
    def open(cls, folder: Path) -> "Table":
        facts = read_json(folder / FACTS, "table")
        table = cls(folder, **{key: value for key, value in facts.items() if not key.startswith("format")})
        sizes = {PARQUET: table.parquet_bytes, INDEX: table.rows * INDEX_ROW.itemsize}
        for name, size in sizes.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise UserError(f"{folder / name}: missing or damaged.")
        return table

    def write_facts(self) -> None:
        facts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "folder"}
        write_json(self.folder / FACTS, stamp("table") | facts)

    @property
    def parquet(self) -> Path:
        return self.folder / PARQUET

    @property
    def rows(self) -> int:
        return int(self.stock_starts[-1])

    @cached_property
    def stock_starts(self) -> np.ndarray:
        """Each stock's first row, and then the number of rows."""
        return np.append(0, np.cumsum(self.stock_rows))

    @cached_property
    def index(self) -> np.ndarray:
        """An `INDEX_ROW` for each row."""
        return np.asarray(np.memmap(self.folder / INDEX, INDEX_ROW, mode="r"))

    @cached_property
    def calendar(self) -> np.ndarray:
        """The date of each day. Without dates, a day is a row's number within its stock."""
        if not self.dates:
            return np.arange(max(self.stock_rows))
        return np.array(self.dates, "datetime64[D]")

    @property
    def period(self) -> Period:
        return Period(**self.period_facts)

    @property
    def exit_rate(self) -> float:
        """The share of the stocks that leave in a year. One that ends in the file's last two weeks has not left."""
        last_trade = np.maximum.reduceat(self.index["day"] * self.index["traded"], self.stock_starts[:-1])
        periods_in_two_weeks = 10 // self.period.market_days
        exits = np.count_nonzero(last_trade < len(self.calendar) - 1 - periods_in_two_weeks)
        return exits / (self.rows / self.period.per_year)

    @cached_property
    def clock(self) -> np.ndarray:
        """Each day's running number, which also counts the market days in a long hole of the file."""
        return market_clock(self.calendar) if self.dates else self.calendar

    @cached_property
    def columns(self) -> list[str]:
        return pq.read_schema(self.parquet).names

    def stock_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.stock_starts, rows, side="right") - 1

    def day_from(self, date: object) -> int:
        """The first day on or after a date."""
        return int(np.searchsorted(self.calendar, np.datetime64(str(date))))

    def day_after(self, date: object) -> int:
        """The first day after a date."""
        return int(np.searchsorted(self.calendar, np.datetime64(str(date)), side="right"))

    def chunks(self, columns: list[str]) -> Iterator[tuple[slice, pa.Table]]:
        """Some columns of the Parquet file, a group of whole stocks at a time."""
        start = 0
        try:
            with pq.ParquetFile(self.parquet) as file:
                for group in range(file.num_row_groups):
                    stop = start + file.metadata.row_group(group).num_rows
                    yield slice(start, stop), file.read_row_group(group, columns)
                    start = stop
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{self.parquet}: damaged ({error}). Delete its folder; it will be rebuilt.") from error

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([chunk[name].to_numpy() for _, chunk in self.chunks([name])])

    def traits(self, rows: np.ndarray, wanted: list[str]) -> dict[str, np.ndarray]:
        """Those of `wanted` that the file has, for these rows."""
        path = self.folder / TRAITS
        if not path.exists():
            return {}
        try:
            names = [name for name in pq.read_schema(path).names if name in wanted]
            return {name: pq.read_table(path, columns=[name])[name].to_numpy()[rows] for name in names}
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path}: damaged ({error}). Delete its folder; it will be rebuilt.") from error

    def matrices(self, columns: list[str]) -> Iterator[tuple[slice, np.ndarray]]:
        """Like `chunks`, but each is a float32 array [columns, rows], with NaN for blanks."""
        for rows, chunk in self.chunks(columns):
            yield rows, np.array([chunk[name].to_numpy() for name in columns], np.float32)
