"""Find a source's header. In a text file, that means its encoding, its separator and its line, below any title.

Names may have two levels, such as ("Close", "AAPL"), in each way that pandas saves them. yfinance's CSV is the usual
case. Its first column holds the levels' own names, and a third line names the index:

    Price,Close,Close
    Ticker,AAPL,MSFT
    Date,,
"""

import ast
import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TextIO

from stocklstm.common.errors import UserError
from stocklstm.common.user_files import detect_encoding
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.read.header import MAX_COLUMNS, MAX_WIDE_COLUMNS, Header, require_few_columns
from stocklstm.ingest.read.sources import Source

MAX_TITLE_LINES = 50
MAX_LINE_LENGTH = 1 << 20
LINE_TOO_LONG = "the line is longer than the limit of 1 MiB. Give a row on each line, and close every quote."
_LINES_BELOW_HEADER = 3  # a second level of names, a line with the index's name, and the first row
_USUAL_SEPARATORS = ",;\t|"
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[\d.,:/ -]*$")
_VALUE = re.compile(r"""[-+("'$]*\.?\d[^()]*\)?|(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)\w*\W+\d.*""")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d|(19|20)\d\d-?[01]\d([0-3]\d)?(\.0)?$")
_PANDAS_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__", re.IGNORECASE)
_LEVEL_NAMES = {"", "price", "ticker", "tickers", "symbol", "symbols", "attributes"}
_DECIMAL_OR_DATE = re.compile(r"[-+]?\d*[.,]\d+$|\d+[-/.]\w+[-/.]\d")  # no level holds one
_ENCODING_SAMPLE_BYTES = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))


def read_header(
    source: Source, options: ReadingOptions, is_known: Callable[[str], bool], least_names: int = 2
) -> Header:
    """Return a source's header. In text, it is the line near the top with the most names that `is_known` accepts."""
    file_format = source.format()
    if file_format:
        with file_format.reading(source):
            names = file_format.column_names(source.path)
        header = Header(source, _tidy_names(names), format=file_format)
    else:
        header = _read_text_header(source, options, is_known, least_names)
    require_few_columns(header, MAX_WIDE_COLUMNS)
    return header


def _read_text_header(
    source: Source, options: ReadingOptions, is_known: Callable[[str], bool], least_names: int
) -> Header:
    top = Header(source, [], encoding=options.encoding or _encoding_of(source))  # its rows begin on the first line
    with top.open_rows() as (text, _):
        lines = _read_first_lines(source, text)

    header = _likeliest_header(top, lines, options.separator, is_known)
    if len(header.names) < least_names:
        raise UserError(f"{source}: no header in the first {MAX_TITLE_LINES} lines. Add one, or set --data.separator.")

    rows = [split_line(line, str(header.separator)) for line in lines]
    header = _with_both_levels(header, rows)
    descriptions = _count_description_lines(header, rows)
    header = replace(header, last_line=header.last_line + descriptions, description_lines=descriptions)
    return replace(header, row_width=_first_row_width(header, rows))


def _encoding_of(source: Source) -> str:
    """Judge the encoding by the first megabyte. A later byte that does not fit it is refused where it is used."""
    sample = source.first_bytes(_ENCODING_SAMPLE_BYTES)
    if len(sample) == _ENCODING_SAMPLE_BYTES:  # half a character at its end would make UTF-8 pass for Windows-1252
        sample = sample.rstrip(bytes(range(128, 256)))
    return detect_encoding(sample)


def _read_first_lines(source: Source, text: TextIO) -> list[str]:
    """Return enough lines to hold any title, the header and the first row."""
    lines = []
    for number in range(1, MAX_TITLE_LINES + _LINES_BELOW_HEADER + 1):
        line = text.readline(MAX_LINE_LENGTH)
        if not line:
            break
        if "\0" in line:
            fix = "Export it as CSV or Parquet or, if it is UTF-16, set --data.encoding to utf-16-le or utf-16-be."
            raise UserError(f"{source}, line {number}: binary data where text should be. {fix}")
        if len(line) == MAX_LINE_LENGTH:
            raise UserError(f"{source}, line {number}: {LINE_TOO_LONG}")
        lines.append(line)
    if not "".join(lines).strip():
        raise UserError(f"{source}: the file is empty. Export it again, with a header and rows.")
    return lines


def _likeliest_header(
    top: Header, lines: list[str], given_separator: str | None, is_known: Callable[[str], bool]
) -> Header:
    """Return the line with the most known names, or else with the most names. Of equals, the first wins."""

    def score(candidate: Header) -> tuple[int, int]:
        known_names = sum(is_known(cell) for cell in candidate.cells[: MAX_COLUMNS + 1])
        return known_names, len(candidate.names)

    separators = "\t" if given_separator in ("tab", "\\t") else given_separator or _USUAL_SEPARATORS
    candidates = [candidate for separator in separators for candidate in _candidates(top, lines, separator)]
    candidates.sort(key=lambda candidate: candidate.last_line)
    return max(candidates, key=score)


def _candidates(top: Header, lines: list[str], separator: str) -> Iterator[Header]:
    """Yield each line that could be the header. One cannot, if it holds a number and a line above it is as wide."""
    widest_above = 0
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        cells = split_line(line, separator)
        width = sum(map(bool, cells))
        # A header may be one narrower than its rows, since an index column has no name.
        may_have_header_above = widest_above >= max(2, width - 1)
        is_row = may_have_header_above and any(map(_NUMBER_OR_DATE.match, cells))
        if not is_row:
            yield replace(top, cells=_tidy_names(cells), separator=separator, last_line=number)
        widest_above = max(widest_above, width)


def _count_description_lines(header: Header, rows: list[list[str]]) -> int:
    """Count the lines below the header that only describe its columns, as CSMAR's names and units do."""
    below = rows[header.last_line : header.last_line + _LINES_BELOW_HEADER + 1]
    for count, row in enumerate(below):
        if any(_DATE.match(cell.strip()) for cell in row):
            return count
        is_labelled = bool(row) and row[0].strip().endswith(":")  # as FRED-MD's "Transform:"
        is_description = is_labelled or (sum(map(bool, row)) > 1 and not any(map(is_value, row)))
        if not is_description or _tidy_names(row) == header.cells:
            break
    return 0


def _first_row_width(header: Header, rows: list[list[str]]) -> int:
    for row in rows[header.last_line :]:
        if any(row) and fits_header(row, header.cells):
            return len(row)
    return len(header.cells)


def _with_both_levels(header: Header, rows: list[list[str]]) -> Header:
    """Return the whole header, if the line that was found is the upper or the lower of two levels."""
    # By their numbers, from 1. Blank lines may stand between the levels, so they are left out.
    lines = [(number, row) for number, row in enumerate(rows, 1) if not is_blank_row(row) or number == header.last_line]
    position = [number for number, _ in lines].index(header.last_line)
    joined = _join_first_two(header, lines[position:])
    if joined is None and position > 0:
        joined = _join_first_two(header, lines[position - 1 :])
    return joined or header


def _join_first_two(header: Header, lines: list[tuple[int, list[str]]]) -> Header | None:
    """Return the header with the first two lines as its levels, or None if they are no levels.

    The names are spelled as Parquet spells them: "('Close', 'AAPL')".
    """
    if len(lines) < 2:
        return None
    (upper_line, upper_cells), (lower_line, lower_cells), *later_lines = lines
    upper = _unmerged([cell.strip() for cell in upper_cells])
    lower = [cell.strip() for cell in lower_cells]
    if len(upper) != len(lower) or len(upper) < 2 or not _are_levels(upper, lower):
        return None

    starts_with_level_name = upper[0].casefold() in _LEVEL_NAMES
    lower_is_whole_header = lower_line == header.last_line and bool(lower[0])
    has_gap = lower_line > upper_line + 1
    upper_may_be_title = lower_is_whole_header or has_gap
    if upper_may_be_title and not starts_with_level_name:
        return None

    names = [str((above, below)) if below else above for above, below in zip(upper, lower, strict=True)]
    names[0] = "" if starts_with_level_name else upper[0]
    last_line = lower_line
    if later_lines:
        next_line, next_cells = later_lines[0]
        if _names_only_the_index(next_cells):
            names[0] = next_cells[0]
            last_line = next_line
    return replace(header, cells=_tidy_names(names), last_line=last_line)


def _unmerged(cells: list[str]) -> list[str]:
    """Fill each blank from its left. Excel merges equal neighbours, which leaves all but the first blank."""
    filled = cells[:1]
    for cell in cells[1:]:
        filled.append(cell or filled[-1])
    return filled


def _names_only_the_index(cells: list[str]) -> bool:
    return not any(cells[1:]) and not re.search(r"\d", cells[0])


def _are_levels(upper: list[str], lower: list[str]) -> bool:
    """Return whether the lines are two levels, and not a header above a row of values or of units."""
    if lower[0].casefold() not in _LEVEL_NAMES:
        return False
    if any(_DECIMAL_OR_DATE.match(cell) for cell in upper + lower):
        return False

    pairs = [(above, below) for above, below in zip(upper[1:], lower[1:], strict=True) if below]
    if not pairs or not all(above for above, _ in pairs):
        return False

    # After reset_index, the first column numbers the rows, and the date is a later column with only an upper name.
    may_number_rows = bool(upper[0]) == bool(lower[0])
    most_with_one_level = 1 if may_number_rows else 0
    columns_with_one_level = len(upper[1:]) - len(pairs)
    if columns_with_one_level > most_with_one_level:
        return False

    if len(pairs) == 1:  # one column shows no pattern, so both levels must be named
        return bool(upper[0] and lower[0])
    return _form_a_grid(pairs)


def _form_a_grid(pairs: list[tuple[str, str]]) -> bool:
    """Return whether the pairs are stocks by fields: none comes twice, and one level is constant or both repeat."""
    if len(set(pairs)) < len(pairs):
        return False
    upper_count = len({above for above, _ in pairs})
    lower_count = len({below for _, below in pairs})
    return min(upper_count, lower_count) == 1 or max(upper_count, lower_count) < len(pairs)


def split_levels(name: str) -> tuple[str, str] | None:
    """Return the two levels of a name such as "('Close', 'AAPL')", or None."""
    if not name.startswith("("):
        return None
    try:
        levels = ast.literal_eval(name)
    except (ValueError, SyntaxError):
        return None
    if not isinstance(levels, tuple) or len(levels) != 2:
        return None
    return str(levels[0]), str(levels[1])


def split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.replace("\ufeff", "")], delimiter=separator, skipinitialspace=True)
    try:
        return next(reader, [])
    except csv.Error:  # a cell beyond the csv module's limit
        return [line]


def _tidy_names(cells: list[str]) -> list[str]:
    """Return the names with single spaces. What pandas makes up for a column without a name becomes empty."""
    names = [" ".join(cell.split()) for cell in cells]
    return ["" if _PANDAS_UNNAMED.fullmatch(name) else name for name in names]


def fits_header(row: list[str], header_cells: list[str]) -> bool:
    """Return whether the row has a cell for each named column, and nothing beyond the header's end."""
    names_beyond_row = header_cells[len(row) :]
    cells_beyond_header = row[len(header_cells) :]
    return not any(names_beyond_row) and is_blank_row(cells_beyond_header)


def is_blank_row(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def is_value(cell: str) -> bool:
    """Return whether a cell is a number or a date, and no name or unit."""
    return bool(_VALUE.fullmatch(cell.strip()))
