"""Give every file one shape: a row for each stock and date, with a column for each of the two."""

from collections.abc import Callable
from dataclasses import replace

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import OTHER_ID_NAMES, is_label_name, simple_name
from stocklstm.data.convert.recognise.date_parts import with_date_from_parts
from stocklstm.data.convert.recognise.first_rows import is_date_column
from stocklstm.data.convert.recognise.terminals import as_bloomberg_sheet, stack_dates
from stocklstm.data.convert.recognise.wide import PRICE_ROLES, is_field_of_a_stock, stack_fields, stack_one_field
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import Header, require_few_columns
from stocklstm.data.read.levels import split_levels
from stocklstm.data.read.text_header import MAX_COLUMNS

RoleFinder = Callable[[Header], Roles]
_DOUBTFUL_DATE_NAMES = ("day", "time")  # they are tickers too
_MANY_COLUMNS = 50


def as_long_table(header: Header, options: ReadingOptions, roles_in: RoleFinder, warnings: list[str]) -> Header:
    header = _with_partition_columns(header, roles_in)
    if not _has_label(header, options):  # only a table of prices may be wide
        header = _as_long_prices(header, options, roles_in, warnings)
    require_few_columns(header, MAX_COLUMNS)
    return header


def _as_long_prices(header: Header, options: ReadingOptions, roles_in: RoleFinder, warnings: list[str]) -> Header:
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
    """Close_Y is no label, but the close of the stock Y."""
    return bool(options.label) or any(is_label_name(name) and not is_field_of_a_stock(name) for name in header.names)


def _with_partition_columns(header: Header, roles_in: RoleFinder) -> Header:
    """A folder named like permno=10001 gives a column, but only the id or the date: year=2020 must not be a feature."""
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
    """After reset_index, pandas calls the date ("Date", ""). That becomes Date."""

    def plain(cell: str) -> str:
        levels = split_levels(cell)
        if levels and not all(levels):
            return "".join(levels)
        return cell

    return replace(header, cells=[plain(cell) for cell in header.cells])


def _with_index_as_date(header: Header, options: ReadingOptions, roles_in: RoleFinder) -> Header:
    """pandas saves an index that has no name as a column that has none. If it holds dates, it is named `date`."""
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
