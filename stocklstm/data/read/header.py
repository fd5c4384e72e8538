"""Find a source's header: its line, its separator and its column names."""

import csv
import io
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import TextIO

from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.formats import Format, format_of
from stocklstm.data.read.levels import join_levels
from stocklstm.data.read.sources import Source
from stocklstm.errors import UserError, suggestion

MAX_COLUMNS = 2000
MAX_WIDE_COLUMNS = 50_000
MAX_TITLE_LINES = 50
MAX_LINE_LENGTH = 1 << 20
LINE_TOO_LONG = "the line is longer than the limit of 1 MiB. Give a row on each line, and close every quote."
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,:/ -]*$")
_GARBLED = re.compile("\ufffd|[\x80-\xff\u0150-\u02ff\u2010-\u2122]{3}")
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    source: Source
    cells: list[str]  # one for each column of the file; "" where it has no name
    separator: str | None = None  # None unless the file is text
    last_line: int = 0
    encoding: str = "utf-8"
    row_width: int = 0  # cells in the first row, which may have more or fewer trailing separators than the header
    format: Format | None = None  # None for text
    constants: dict[str, str] = field(default_factory=dict)  # the last columns, if folders' names give them
    wide: "Wide | None" = None  # if the file has columns for each stock, and `cells` are those of its rows when stacked

    @property
    def names(self) -> list[str]:
        """The named columns. A position in an option counts only these, so it skips pandas' unnamed index."""
        return [cell for cell in self.cells if cell]

    @contextmanager
    def open_rows(self) -> Iterator[tuple[TextIO, Callable[[], int]]]:
        """The text below the header. An undecodable byte becomes U+FFFD, an error only if its column is used."""
        with self.source.open() as (stream, position):
            text = io.TextIOWrapper(stream, self.encoding, errors="replace")
            try:
                for _ in range(self.last_line):
                    text.readline()
                yield text, position
            except UnicodeError as error:
                raise UserError(f"{self.source}: it is not {self.encoding} ({error}). Set --data.encoding.") from error

    def first_long_row(self) -> int:
        """Arrow does not say which row passed the limit on length, so the file is read again."""
        row = 0
        with self.open_rows() as (text, _), suppress(csv.Error):
            for cells in csv.reader(text, delimiter=str(self.separator)):
                if sum(map(len, cells)) + len(cells) >= MAX_LINE_LENGTH:
                    break
                row += 1
        return row

    def lookup(self, name: str) -> str | None:
        """The column of this name. Without an exact match, ignore case and treat spaces as underscores."""
        alike = (each for each in self.names if fold_name(each) == fold_name(name))
        return name if name in self.names else next(alike, None)

    def require(self, item: int | str, option: str) -> str:
        """The column that an option gives by its name or its position."""
        if isinstance(item, int):
            if 0 <= item < len(self.names):
                return self.names[item]
            raise self.error(f"no column at position {item}", f"--data.{option} takes 0 to {len(self.names) - 1}.")
        if found := self.lookup(item):
            return found
        raise self.error(f"no column {item!r}", f"Check --data.{option}.{suggestion(item, self.names)}")

    def error(self, cause: str, fix: str) -> UserError:
        names = [name[:30] for name in self.names]
        shown = ", ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-3:]])
        if self.encoding in ("cp1252", "utf_8") and _GARBLED.search(shown):
            fix = "Its names look garbled: set --data.encoding, such as gbk, shift_jis or cp1251."
        return UserError(f"{self.source}: {cause}. {fix} The columns are: {shown}.")

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for i, cell in enumerate(self.cells):
            places[cell.casefold()].append(i)
        return places

    def index(self, name: str) -> int:
        alike = self._places.get(name.casefold(), [])
        found = [i for i in alike if self.cells[i] == name] or alike
        if not found:
            raise UserError(f"{self.source}: no column {name!r}, which the first file has. Give all the same columns.")
        if len(found) > 1:
            raise UserError(f"{self.source}: {len(found)} columns are named {name!r}. Rename or remove all but one.")
        return found[0]


@dataclass(frozen=True)
class Wide:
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
        where = f"row {self.row + 1:,}"
        if self.header.separator:
            with self.header.open_rows() as (text, _), suppress(csv.Error):
                reader = csv.reader(text, delimiter=self.header.separator)
                deque(islice(reader, self.row), maxlen=0)
                where = f"line {self.header.last_line + reader.line_num + 1:,}"
        return f"{self.header.source}, {where}" + (f", column {self.column!r}" if self.column else "")


def read_header(
    source: Source, options: ReadingOptions, is_known: Callable[[str], bool], least_names: int = 2
) -> Header:
    """The header is the line near the top with the most names that `is_known` recognises."""
    if kind := format_of(source.first_bytes()):
        with kind.reading(source):
            header = Header(source, [*map(_name, kind.column_names(source.path))], format=kind)
    else:
        header = _text_header(source, options, is_known, least_names)
    require_few_columns(header, MAX_WIDE_COLUMNS)
    return header


def require_few_columns(header: Header, limit: int) -> None:
    if len(header.cells) > limit:
        count = f"{len(header.cells):,} columns, and the limit is {limit:,}"
        raise UserError(f"{header.source}: {count}. Give one row for each stock and day, not a column for each.")


def _text_header(source: Source, options: ReadingOptions, is_known: Callable[[str], bool], least_names: int) -> Header:
    header = Header(source, [], encoding=options.encoding or source.encoding())
    with header.open_rows() as (text, _):
        lines = list(islice(iter(partial(text.readline, MAX_LINE_LENGTH), ""), MAX_TITLE_LINES + 3))
    for number, line in enumerate(lines, start=1):
        if "\0" in line:
            raise UserError(f"{source}, line {number}: binary data where text should be. Export it as CSV or Parquet.")
        if len(line) == MAX_LINE_LENGTH:
            raise UserError(f"{source}, line {number}: {LINE_TOO_LONG}")
    if not "".join(lines).strip():
        raise UserError(f"{source}: the file is empty. Export it again, with a header and rows.")
    separators = "\t" if options.separator in ("tab", "\\t") else options.separator or ",;\t|"
    candidates = [each for separator in separators for each in _candidates(header, lines, separator)]
    candidates.sort(key=lambda each: each.last_line)
    header = max(candidates, key=lambda each: (sum(map(is_known, each.cells[: MAX_COLUMNS + 1])), len(each.names)))
    if len(header.names) < least_names:
        raise UserError(f"{source}: no header in the first {MAX_TITLE_LINES} lines. Add one, or set --data.separator.")
    rows = [split_line(line, str(header.separator)) for line in lines]
    if levels := join_levels(rows, header.last_line - 1):
        header = replace(header, cells=[*map(_name, levels[0])], last_line=levels[1])
    rows = rows[header.last_line :]
    widths = (len(row) for row in rows if any(row) and fits_header(row, header))
    return replace(header, row_width=next(widths, len(header.cells)))


def _candidates(header: Header, lines: list[str], separator: str) -> Iterator[Header]:
    """Each line that could be the header. One with numbers, below a line as wide, is a row whatever words it holds."""
    widest = 0
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        cells = split_line(line, separator)
        filled = sum(map(bool, cells))
        if widest < max(2, filled - 1) or not any(map(_NUMBER.match, cells)):  # an index column has no name
            yield replace(header, cells=[*map(_name, cells)], separator=separator, last_line=number)
        widest = max(widest, filled)


def fits_header(row: list[str], header: Header) -> bool:
    """The row has a cell for each named column, and nothing beyond the header's end."""
    return not any(header.cells[len(row) :]) and not "".join(row[len(header.cells) :]).strip()


def split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.replace("\ufeff", "")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell beyond the csv module's limit
        return [line]


def fold_name(name: str) -> str:
    return "_".join(name.casefold().split())


def _name(cell: str) -> str:
    name = " ".join(cell.split())
    return "" if _UNNAMED.fullmatch(name) else name
