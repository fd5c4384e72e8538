"""`data.delistings`: CRSP's table of delistings, for prices that come without them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.side_files import SideOptions
from stocklstm.ingest.column_names import DELISTING_TABLE_NAMES, Roles, names_in
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.layouts.crsp import POOR_PERFORMANCE, legacy_codes
from stocklstm.ingest.layouts.returns import Columns
from stocklstm.ingest.layouts.vendors import Layout
from stocklstm.ingest.periods import as_the_month_is_dated
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader
from stocklstm.ingest.staging.cells import CRSP_MISSING_RETURNS, LETTER_CODES, flag_values
from stocklstm.ingest.staging.sorted_rows import SortedRows, StockChunk
from stocklstm.ingest.table import stock_day_keys

STILL_ACTIVE = 100  # the delisting code of a stock that has not left


def read_delistings(job: Job, rows: SortedRows, layout: Layout) -> pd.DataFrame:
    """Return, by stock, the `day`, `delisting_return` and `delisting_code` of its last delisting within the prices."""
    calendar = rows.calendar
    assert calendar is not None
    reader = SideReader(
        SideOptions.of("data.delistings", job.options.delistings), job.options, job.warnings, job.doubts
    )
    with reader.header(names_in(DELISTING_TABLE_NAMES)) as header:
        roles = _find_roles(reader, header)
        file = reader.read(header, list(roles.values()))
        stocks = file.stocks([roles["id"]], rows.ids)
        dates = file.dates(roles["date"], may_be_blank=True)
        if layout.has_delisting_rows and "return_date" in roles and rows.period.name == "day":
            # CIZ's daily prices have the delisting's return on a later row than the last trade.
            dates = np.fmax(dates, file.dates(roles["return_date"], may_be_blank=True))
        events = _returns_and_codes(file, roles)

    if rows.period.name == "month":
        dates = as_the_month_is_dated(dates, calendar)
    events["day"] = np.searchsorted(calendar, dates)
    within_prices = (dates >= calendar[0]) & (dates <= calendar[-1])
    events = events[within_prices & (events.delisting_code != STILL_ACTIVE)]
    events = events.merge(stocks, left_index=True, right_on="row")
    last_of_each_stock = events.sort_values(["stock", "day"]).drop_duplicates("stock", keep="last")
    return last_of_each_stock.set_index("stock")


def join_delistings(
    delistings: pd.DataFrame, chunk: StockChunk, columns: Columns, layout: Layout
) -> tuple[StockChunk, Columns]:
    """Put each delisting on its stock's row of that day, which is added if the prices lack it."""
    events = _events_with_rows(delistings, chunk, layout)
    last_row = events.last_row.to_numpy()
    event_day = events.day.to_numpy()
    needs_row = chunk.day[last_row] < event_day
    new_places = last_row[needs_row] + 1
    chunk = _with_blank_rows(chunk, new_places, event_day[needs_row])
    event_row = last_row + np.cumsum(needs_row)  # each added row moves the later ones down by one

    def on_event_rows(values: pd.Series | float) -> np.ndarray:
        column = np.full(len(chunk.day), np.nan)
        column[event_row] = values
        return column

    # The table replaces what the file itself says about delistings, or they would count twice.
    joined = {
        role: np.insert(values, new_places, np.nan) for role, values in columns.items() if role not in POOR_PERFORMANCE
    }
    joined["delisting_return"] = on_event_rows(events.delisting_return)
    joined["delisting_code"] = on_event_rows(events.delisting_code)
    joined["in_delisting_table"] = on_event_rows(1)
    return chunk, joined


def _events_with_rows(delistings: pd.DataFrame, chunk: StockChunk, layout: Layout) -> pd.DataFrame:
    """Return the events of the chunk's stocks, each with the stock's `last_row` up to then, if it has one."""
    events = delistings.loc[chunk.stock[0] : chunk.stock[-1]]
    stock = events.index.to_numpy(np.int64)
    latest_day = events.day.to_numpy()
    if layout.has_delisting_rows:  # such a row comes the day after the last trade
        latest_day = latest_day + 1
    keys = stock_day_keys(chunk.stock, chunk.day)
    last_row = np.searchsorted(keys, stock_day_keys(stock, latest_day), side="right") - 1
    has_row = (last_row >= 0) & (chunk.stock[last_row] == stock)
    return events.assign(last_row=last_row)[has_row]


def _find_roles(reader: SideReader, header: Header) -> Roles:
    roles = reader.roles(header, DELISTING_TABLE_NAMES)
    if reader.options.id_column:
        roles["id"] = reader.ids(header)[0]
    tells_of_delistings = roles.keys() & {"delisting_return", "delisting_code", *POOR_PERFORMANCE}
    if "id" not in roles or "date" not in roles or not tells_of_delistings:
        ids = [roles["id"]] if "id" in roles else []
        needed = ["date"] if tells_of_delistings else ["date", "delisting_return"]
        raise reader.missing_columns(header, "table of delistings, such as CRSP's", ids, roles, needed)
    return roles


def _returns_and_codes(file: SideFile, roles: Roles) -> pd.DataFrame:
    """Return each row's delisting return and legacy code, or NaN where the table does not give them."""
    events = pd.DataFrame({"delisting_return": np.full(len(file.rows.rows), np.nan)})
    if "delisting_return" in roles:
        events["delisting_return"] = file.numbers(roles["delisting_return"], LETTER_CODES)
        _require_fractions(file, events["delisting_return"].to_numpy(), roles["delisting_return"])
    if "delisting_code" in roles:
        events["delisting_code"] = file.numbers(roles["delisting_code"], LETTER_CODES)
    else:
        cells = {role: file.rows.columns[roles[role]] for role in POOR_PERFORMANCE if role in roles}
        types = {role: flag_values(column, POOR_PERFORMANCE[role]) for role, column in cells.items()}
        events["delisting_code"] = np.full(len(events), legacy_codes(types), float)
    return events


def _require_fractions(file: SideFile, returns: np.ndarray, column: str) -> None:
    is_impossible = (returns < -1) & ~np.isin(returns, [-55, *CRSP_MISSING_RETURNS, -999])
    if is_impossible.any():
        row = int(is_impossible.argmax())
        cause = f"{returns[row]:g} would lose more than everything"
        raise UserError(f"{file.rows.place(row, column)}: {cause}. If the returns are in per cent, divide them by 100.")


def _with_blank_rows(chunk: StockChunk, places: np.ndarray, days: np.ndarray) -> StockChunk:
    """Insert a row before each of `places`. It is of the same stock as the row above, and stands for it in errors."""
    origins = np.insert(np.arange(len(chunk.day)), places, places - 1)
    return replace(
        chunk,
        stock=chunk.stock[origins],
        day=np.insert(chunk.day, places, days),
        values={name: np.insert(values, places, np.nan) for name, values in chunk.values.items()},
        place=lambda row: chunk.place(origins[row]),
    )
