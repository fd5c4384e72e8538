"""A source's header: its columns, and all that is needed to read its rows or to name a place among them."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TextIO

from stocklstm.common.errors import UserError, suggestion
from stocklstm.ingest.read.binary_formats import Format
from stocklstm.ingest.read.sources import Source

MAX_COLUMNS = 2000
MAX_WIDE_COLUMNS = 50_000  # of a table with columns for each stock


@dataclass(frozen=True)
class Header:
    """A source's columns, and how its rows are stored."""

    source: Source
    cells: list[str]  # one for each column of the file; "" where it has no name
    separator: str | None = None  # None unless the file is text
    last_line: int = 0  # the rows begin below it
    encoding: str = "utf-8"
    row_width: int = 0  # cells in the first row, which may have more or fewer trailing separators than the header
    format: Format | None = None  # None for text
    # The columns that come from folders' names, such as ticker=AAPL, each with its one value. They are last in `cells`.
    constants: dict[str, str] = field(default_factory=dict)
    # Set if the file has columns for each stock. `cells` are then the stacked table's: the id, the date and the fields.
    wide: "Wide | None" = None
    # The columns, such as a year and a month, that the last of `cells` is put together from. The file lacks that one.
    date_parts: list[str] = field(default_factory=list)
    description_lines: int = 0  # those between the names and the rows, which `last_line` counts too

    @property
    def warnings(self) -> list[str]:
        if not self.description_lines:
            return []
        return [
            f"{self.source}: passed over {self.description_lines} line(s) below the header, which hold no dated row."
        ]

    @property
    def names(self) -> list[str]:
        """The named columns. A position in an option counts only these, so it skips pandas' unnamed index."""
        return [cell for cell in self.cells if cell]

    @contextmanager
    def open_rows(self) -> Iterator[tuple[TextIO, Callable[[], int]]]:
        """Open the text below the header. The function that comes with it tells how many bytes have been read.

        A byte that does not decode becomes U+FFFD, which is refused where its cell is used and harmless elsewhere.
        """
        with self.source.open() as (stream, bytes_read):
            text = io.TextIOWrapper(stream, self.encoding, errors="replace")
            try:
                for _ in range(self.last_line):
                    text.readline()
                yield text, bytes_read
            except UnicodeError as error:  # UTF-16 or UTF-32 without its byte order mark
                raise UserError(f"{self.source}: it is not {self.encoding} ({error}). Set --data.encoding.") from error

    def lookup(self, name: str) -> str | None:
        """Return the column of this name. Without an exact match, ignore case and treat spaces as underscores."""
        names = self.names
        if name in names:
            return name
        wanted = fold_name(name)
        return next((each for each in names if fold_name(each) == wanted), None)

    def require(self, item: int | str, option: str, fix: str | None = None) -> str:
        """Return the column that an option gives by its name or its position. `fix` is the advice if there is none."""
        names = self.names
        if isinstance(item, int):
            if not 0 <= item < len(names):
                raise self.error(f"no column at position {item}", f"--data.{option} takes 0 to {len(names) - 1}.")
            return names[item]
        found = self.lookup(item)
        if not found:
            fix = fix or f"Check --data.{option}."
            raise self.error(f"no column {item!r}", fix + suggestion(item, names))
        return found

    def index(self, name: str) -> int:
        """Return the position in `cells` of the one column of this name. Without an exact match, ignore case."""
        in_any_case = self._positions_by_name.get(name.casefold(), [])
        exact = [position for position in in_any_case if self.cells[position] == name]
        found = exact or in_any_case
        if not found:
            raise UserError(f"{self.source}: no column {name!r}, which the first file has. Give all the same columns.")
        if len(found) > 1:
            raise UserError(f"{self.source}: {len(found)} columns are named {name!r}. Rename or remove all but one.")
        return found[0]

    def error(self, cause: str, fix: str) -> UserError:
        """Return an error about the columns, which ends by listing them."""
        names = [name[:30] for name in self.names]
        if len(names) > 12:
            names = [*names[:8], "...", *names[-3:]]
        shown = ", ".join(names)
        if self.separator and not shown.isascii():
            fix += " If the names look garbled, set --data.encoding, such as gbk, shift_jis or cp1251."
        return UserError(f"{self.source}: {cause}. {fix} The columns are: {shown}.")

    @cached_property
    def _positions_by_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, cell in enumerate(self.cells):
            positions[cell.casefold()].append(position)
        return positions


@dataclass(frozen=True)
class Wide:
    """How to stack a file that has a row for each date and columns for each stock."""

    header: Header  # as it stands in the file
    date: str
    stocks: dict[str, dict[str, str]]  # for each stock, its column for each field, such as Close


@dataclass(frozen=True)
class Place:
    """A cell, for an error message. Cells may span lines, so its line is found only when it is printed."""

    header: Header
    row: int  # from zero, below the header
    column: str | None = None

    def __str__(self) -> str:
        place = f"{self.header.source}, {self.line}"
        if self.column:
            place += f", column {self.column!r}"
        return place

    @property
    def line(self) -> str:
        """The cell's line in words, or its row in a file that is no text."""
        if self.header.separator:
            with self.header.open_rows() as (text, _), suppress(csv.Error):
                reader = csv.reader(text, delimiter=self.header.separator)
                for _row_above in islice(reader, self.row):
                    pass
                return f"line {self.header.last_line + reader.line_num + 1:,}"
        return f"row {self.row + 1:,}"


def require_few_columns(header: Header, limit: int) -> None:
    if len(header.cells) > limit:
        cause = f"{len(header.cells):,} columns, and the limit is {limit:,}"
        raise UserError(f"{header.source}: {cause}. Give one row for each stock and day, not a column for each.")


def undecodable_cell_error(place: object, cell: str) -> UserError:
    return UserError(f"{place}: {cell!r} holds a byte that is not text in this encoding. Set --data.encoding.")


def fold_name(name: str) -> str:
    """Return a name in lower case and with underscores: `Adj Close` gives `adj_close`."""
    return "_".join(name.casefold().split())
