"""Open every source, and give each one shape: a row for each stock and date, with a column for each of the two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from stocklstm.common import console
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import OTHER_ID_NAMES, Roles, is_label_name, simple_name
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.layouts import USUAL_NAMES, find_layout
from stocklstm.ingest.read.find_header import read_header, split_levels
from stocklstm.ingest.read.header import MAX_COLUMNS, Header, require_few_columns
from stocklstm.ingest.read.sources import Source, unpacked
from stocklstm.ingest.recognise.first_rows import is_date_column, with_date_from_parts
from stocklstm.ingest.recognise.wide_tables import (
    PRICE_ROLES,
    as_bloomberg_sheet,
    is_field_of_a_stock,
    stack_dates,
    stack_fields,
    stack_one_field,
)

_RoleFinder = Callable[[Header], Roles]
_DOUBTFUL_DATE_NAMES = ("day", "time")  # they are tickers too
_MANY_COLUMNS = 50


def read_headers(
    sources: list[Source], options: ReadingOptions, scratch: Path, warnings: list[str], doubts: list[Doubt]
) -> list[Header]:
    """Return a header for each file or sheet. A wide table gets the header that it has when stacked."""
    roles_by_cells: dict[tuple[str, ...], Roles] = {}  # thousands of files may have the same columns

    def roles_in(header: Header) -> Roles:
        cells = tuple(header.cells)
        if cells not in roles_by_cells:
            _, roles_by_cells[cells] = find_layout(header, options, strict=False)
        return roles_by_cells[cells]

    headers = []
    for source in console.progress("Opening", None, " files", iterable=sources, delay=2):
        for table in unpacked(source, scratch, warnings, doubts):
            header = read_header(table, options, partial(_is_known_name, options=options))
            headers.append(_as_long_table(header, options, roles_in, warnings))
    warnings.extend(headers[0].warnings)
    return headers


def _is_known_name(name: str, options: ReadingOptions) -> bool:
    given = [options.id_column, options.date_column, options.label, *(options.columns or {}).values()]
    is_given = name.casefold() in [column.casefold() for column in given if column]
    return is_given or is_label_name(name) or simple_name(name) in USUAL_NAMES


def _as_long_table(header: Header, options: ReadingOptions, roles_in: _RoleFinder, warnings: list[str]) -> Header:
    header = _with_partition_columns(header, roles_in)
    if not _has_label(header, options):  # only a table of prices may be wide
        header = _as_long_prices(header, options, roles_in, warnings)
    require_few_columns(header, MAX_COLUMNS)
    return header


def _as_long_prices(header: Header, options: ReadingOptions, roles_in: _RoleFinder, warnings: list[str]) -> Header:
    if not roles_in(header).keys() & PRICE_ROLES:
        header = as_bloomberg_sheet(header, options) or header
    header = _without_empty_levels(header)
    header = _with_index_as_date(header, options, roles_in)
    if not options.date_column and not header.constants:
        header = with_date_from_parts(header)
    roles = roles_in(header)
    by_date = None if "date" in roles else stack_dates(header, options)
    return by_date or stack_fields(header, roles, warnings) or stack_one_field(header, options, roles) or header


def _has_label(header: Header, options: ReadingOptions) -> bool:
    """Return whether the file has a label. Close_Y is none, but the close of the stock Y."""
    return bool(options.label) or any(is_label_name(name) and not is_field_of_a_stock(name) for name in header.names)


def _with_partition_columns(header: Header, roles_in: _RoleFinder) -> Header:
    """Add the id or the date from a folder named like permno=10001. Others, such as year=2020, are no features."""
    partition = {name: value for name, value in header.source.partition if not header.lookup(name)}
    if not partition:
        return header
    roles = roles_in(replace(header, cells=[*header.cells, *partition]))
    wanted = [name for name in partition if name in (roles.get("id"), roles.get("date"))]
    if "id" not in roles:
        wanted += [name for name in partition if simple_name(name) in OTHER_ID_NAMES]
    constants = {name: partition[name] for name in wanted}
    return replace(header, cells=[*header.cells, *constants], constants=constants)


def _without_empty_levels(header: Header) -> Header:
    """Rename ("Date", ""), as pandas calls the date after reset_index, to Date."""

    def plain(cell: str) -> str:
        levels = split_levels(cell)
        if levels and not all(levels):
            return "".join(levels)
        return cell

    return replace(header, cells=[plain(cell) for cell in header.cells])


def _with_index_as_date(header: Header, options: ReadingOptions, roles_in: _RoleFinder) -> Header:
    """Give the name `date` to an unnamed column of dates, which is how pandas saves an unnamed index."""
    unnamed = [place for place, cell in enumerate(header.cells) if not cell]
    if header.cells[0].casefold() in ("name", "code"):  # Datastream's heading is of the row, and not of the dates
        unnamed.insert(0, 0)
    if not unnamed or options.date_column or _has_named_date(header, roles_in(header)):
        return header
    for place in unnamed[:2]:  # the index may hold the stock and the date
        cells = [*header.cells[:place], "date", *header.cells[place + 1 :]]
        named = replace(header, cells=cells)
        if is_date_column(named, "date"):
            return named
    return header


def _has_named_date(header: Header, roles: Roles) -> bool:
    if "date" not in roles:
        return False
    may_be_a_ticker = simple_name(roles["date"]) in _DOUBTFUL_DATE_NAMES and len(header.cells) > _MANY_COLUMNS
    return not may_be_a_ticker
