"""The converted table. Every kind of file becomes this, so windows and batches are made in one way for all."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_json, stamp, write_json
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.periods import Period, market_clock

NO_LABEL = -1
ClassValue = int | float | str
FEATURE_FILE = "feature file"  # the `kind` of a file that brings its own labels. The other kinds are the layouts'.
PARQUET = "table.parquet"
# What the report selects and trades stocks by, such as price, sic and obstacle. It is no part of the fingerprint.
TRAITS = "traits.parquet"
INDEX = "index.bin"
FACTS = "table.json"
# What is needed of each row to find the windows. It is memory-mapped from index.bin, so start-up reads no Parquet.
INDEX_ROW = np.dtype([("day", "<i4"), ("label", "i1"), ("traded", "?"), ("eligible", "?"), ("overrun", "<u2")])


class Obstacle(IntEnum):
    """What keeps an order from filling at a close."""

    NONE = 0
    # These hold for a row, and are stored as its trait `obstacle`.
    NO_PRICE = 1
    NO_VOLUME = 2
    SUSPENDED = 3
    BAD_PRINT = 4
    DELISTED = 5
    NEW_FIRM = 6  # the first row of a ticker's next owner
    # These are found when orders are placed.
    NO_ROW = 7
    UPPER_LIMIT = 8
    LOWER_LIMIT = 9
    NO_MONEY = 10
    TOO_LARGE = 11  # for the day's volume


_DAY_BITS = 32


@dataclass(frozen=True)
class Table:
    """A folder of rows, sorted by stock and day. The fields after `folder` are the facts that table.json holds."""

    folder: Path
    source: str  # the path that was converted, as the user gave it
    kind: str
    returns: str | None  # for prices: where the returns came from, in words
    synthetic: bool
    fingerprint: str  # of the table's content
    checksum: str  # of the files that it was made from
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
    doubts: list[Doubt]
    parquet_bytes: int
    # Those of `warnings` that the writer gives, about the features' values.
    feature_warnings: list[str] = field(default_factory=list)
    formulas_from_columns: list[str] = field(default_factory=list)  # the features that are made of the user's columns
    extras: list[str] = field(default_factory=list)  # the columns that are stored but never fed to the model
    join_timings: list[dict[str, Any]] = field(default_factory=list)  # each `Timing` of the joins, with its features
    first_scored_day: int = 0  # above 0 in a tail, which lacks the rows that no window from this day on needs

    @classmethod
    def open(cls, folder: Path) -> "Table":
        facts = read_json(folder / FACTS, "table")
        facts["doubts"] = [Doubt(**doubt) for doubt in facts.get("doubts", [])]
        table = cls(folder, **{key: value for key, value in facts.items() if not key.startswith("format")})
        sizes = {PARQUET: table.parquet_bytes, INDEX: table.rows * INDEX_ROW.itemsize}
        for name, size in sizes.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise UserError(f"{folder / name}: missing or damaged.")
        return table

    def overview(self) -> dict[str, Any]:
        """Return the facts that a run's summary holds of its table."""
        return {
            "source": self.source,
            "kind": self.kind,
            "returns": self.returns,
            "joins": self.joins,
            "synthetic": self.synthetic,
            "rows": self.rows,
            "left_out": self.left_out,
            "label": self.label,
            "horizon": self.horizon,
            "classes": self.classes,
            "warnings": self.warnings,
            "doubts": [{"name": doubt.name, "finding": doubt.finding} for doubt in self.doubts],
            "fingerprint": self.fingerprint,
            "checksum": self.checksum,
            "stocks": len(self.ids),
            "first_date": self.dates[0] if self.dates else None,
            "last_date": self.dates[-1] if self.dates else None,
            "period": self.period.name,
            "label_span": self.span,
            "rules": self.counts,
            "parquet": str(self.parquet),
        }

    def write_facts(self) -> None:
        facts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "folder"}
        write_json(self.folder / FACTS, stamp("table") | facts | {"doubts": [asdict(each) for each in self.doubts]})

    @property
    def parquet(self) -> Path:
        return self.folder / PARQUET

    @property
    def is_tail(self) -> bool:
        return self.first_scored_day > 0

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
        """Return the first day on or after a date."""
        return int(np.searchsorted(self.calendar, np.datetime64(str(date))))

    def day_after(self, date: object) -> int:
        """Return the first day after a date."""
        return int(np.searchsorted(self.calendar, np.datetime64(str(date)), side="right"))

    def chunks(self, columns: list[str]) -> Iterator[tuple[slice, pa.Table]]:
        """Yield some columns of the Parquet file, a group of whole stocks at a time."""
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

    def traits(self, rows: np.ndarray | slice, wanted: list[str]) -> dict[str, np.ndarray]:
        """Return these rows of the traits in `wanted`, as far as the table has them."""
        path = self.folder / TRAITS
        if not path.exists():
            return {}
        try:
            names = [name for name in pq.read_schema(path).names if name in wanted]
            return {name: pq.read_table(path, columns=[name])[name].to_numpy()[rows] for name in names}
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path}: damaged ({error}). Delete its folder; it will be rebuilt.") from error

    def matrices(self, columns: list[str]) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield what `chunks` does, but each as a float32 array [columns, rows], with NaN for blanks."""
        for rows, chunk in self.chunks(columns):
            yield rows, np.array([chunk[name].to_numpy() for name in columns], np.float32)


def stock_day_keys(stock: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return one integer for each stock and day, which sorts by stock and then by day."""
    return (stock.astype(np.int64) << _DAY_BITS) + day


def stock_in_keys(keys: np.ndarray) -> np.ndarray:
    return keys >> _DAY_BITS


def day_in_keys(keys: np.ndarray) -> np.ndarray:
    return keys & ((1 << _DAY_BITS) - 1)
