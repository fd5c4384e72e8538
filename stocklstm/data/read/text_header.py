"""Find the header among the first lines of a text file: its line, its separator and its column names."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TextIO

from stocklstm.data.read.levels import join_levels
from stocklstm.data.read.sources import Source
from stocklstm.errors import UserError

MAX_COLUMNS = 2000
MAX_TITLE_LINES = 50
MAX_LINE_LENGTH = 1 << 20
LINE_TOO_LONG = "the line is longer than the limit of 1 MiB. Give a row on each line, and close every quote."
_LINES_BELOW_HEADER = 3  # a second level of names, a line with the index's name, and the first row
_USUAL_SEPARATORS = ",;\t|"
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[\d.,:/ -]*$")
_VALUE = re.compile(r"""[-+("'$]*\.?\d[^()]*\)?|(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\w*\W+\d.*""")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d|(19|20)\d\d-?[01]\d([0-3]\d)?(\.0)?$")
_PANDAS_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__", re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))


@dataclass(frozen=True)
class HeaderLine:
    cells: list[str]  # "" for a column without a name
    separator: str
    last_line: int  # from 1; a header of two levels takes several lines

    @property
    def name_count(self) -> int:
        return sum(bool(cell) for cell in self.cells)


def read_first_lines(source: Source, text: TextIO) -> list[str]:
    """Enough lines to hold any title, the header and the first row."""
    lines = []
    for number in range(1, MAX_TITLE_LINES + _LINES_BELOW_HEADER + 1):
        line = text.readline(MAX_LINE_LENGTH)
        if not line:
            break
        if "\0" in line:
            raise UserError(f"{source}, line {number}: binary data where text should be. Export it as CSV or Parquet.")
        if len(line) == MAX_LINE_LENGTH:
            raise UserError(f"{source}, line {number}: {LINE_TOO_LONG}")
        lines.append(line)
    if not "".join(lines).strip():
        raise UserError(f"{source}: the file is empty. Export it again, with a header and rows.")
    return lines


def likeliest_header(lines: list[str], given_separator: str | None, is_known: Callable[[str], bool]) -> HeaderLine:
    """The line with the most known names, or else with the most names. Of equals, the first wins."""

    def score(candidate: HeaderLine) -> tuple[int, int]:
        known_names = sum(is_known(cell) for cell in candidate.cells[: MAX_COLUMNS + 1])
        return known_names, candidate.name_count

    candidates: list[HeaderLine] = []
    for separator in _separators_to_try(given_separator):
        candidates += _candidates(lines, separator)
    candidates.sort(key=lambda candidate: candidate.last_line)
    return max(candidates, key=score)


def with_both_levels(header: HeaderLine, rows: list[list[str]]) -> HeaderLine:
    """The whole header, if this line is one of the two that pandas writes for names such as ("Close", "AAPL")."""
    levels = join_levels(rows, header.last_line - 1)
    if levels is None:
        return header
    return replace(header, cells=tidy_names(levels.names), last_line=levels.last_line)


def is_value(cell: str) -> bool:
    """A number or a date, and no name or unit."""
    return bool(_VALUE.fullmatch(cell.strip()))


def description_lines(header: HeaderLine, rows: list[list[str]]) -> int:
    """How many lines below the header only describe its columns, as CSMAR's names and units do."""
    below = rows[header.last_line : header.last_line + _LINES_BELOW_HEADER + 1]
    for count, row in enumerate(below):
        if any(_DATE.match(cell.strip()) for cell in row):
            return count
        is_labelled = bool(row) and row[0].strip().endswith(":")  # as FRED-MD's "Transform:"
        is_description = is_labelled or (sum(map(bool, row)) > 1 and not any(map(is_value, row)))
        if not is_description or tidy_names(row) == header.cells:
            break
    return 0


def first_row_width(header: HeaderLine, rows: list[list[str]]) -> int:
    for row in rows[header.last_line :]:
        if any(row) and fits_header(row, header.cells):
            return len(row)
    return len(header.cells)


def fits_header(row: list[str], header_cells: list[str]) -> bool:
    """The row has a cell for each named column, and nothing beyond the header's end."""
    names_beyond_row = header_cells[len(row) :]
    cells_beyond_header = row[len(header_cells) :]
    return not any(names_beyond_row) and is_blank_row(cells_beyond_header)


def is_blank_row(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.replace("\ufeff", "")], delimiter=separator, skipinitialspace=True)
    try:
        return next(reader, [])
    except csv.Error:  # a cell beyond the csv module's limit
        return [line]


def tidy_names(cells: list[str]) -> list[str]:
    """Names with single spaces. What pandas makes up for a column without a name becomes ""."""
    names = [" ".join(cell.split()) for cell in cells]
    return ["" if _PANDAS_UNNAMED.fullmatch(name) else name for name in names]


def _separators_to_try(given: str | None) -> str:
    if given in ("tab", "\\t"):
        return "\t"
    return given or _USUAL_SEPARATORS


def _candidates(lines: list[str], separator: str) -> Iterator[HeaderLine]:
    """Each line that could be the header. A line cannot be, if it holds a number and a line above it is as wide."""
    widest_above = 0
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        cells = split_line(line, separator)
        width = sum(map(bool, cells))
        # A header may be one narrower than its rows, since an index column has no name.
        may_have_header_above = widest_above >= max(2, width - 1)
        is_row = may_have_header_above and any(map(_NUMBER_OR_DATE.match, cells))
        if not is_row:
            yield HeaderLine(tidy_names(cells), separator, number)
        widest_above = max(widest_above, width)
