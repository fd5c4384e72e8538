"""Read Kenneth French's factor files as they are downloaded, or WRDS's table of the same factors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stocklstm.data.convert.column_names import simple_name
from stocklstm.data.periods import Period
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.errors import UserError
from stocklstm.evaluation.alphas import Factors

# Our name for each factor, by the name of its column.
_FACTOR_OF = {
    "mktrf": "mkt",
    "smb": "smb",
    "hml": "hml",
    "mom": "mom",
    "umd": "mom",
    "wml": "mom",
    "rmw": "rmw",
    "cma": "cma",
}
_MISSING = (-99.99, -999)  # French's marks for a missing value
# Tells per cents from fractions. As a fraction, even a monthly factor has a standard deviation below this. In per
# cent, even a daily one has a standard deviation above it.
_LEAST_SPREAD_IN_PER_CENT = 0.12


def read_factors(paths: Sequence[str]) -> Factors | None:
    """The factors of all files, side by side. Where two files have the same factor, the first one's is used."""
    if not paths:
        return None
    tables = [_read_file(path) for path in paths]
    period = _common_period(paths, tables)
    if period.name == "month":
        tables = [table.set_axis(table.index + pd.offsets.MonthEnd(0)) for table in tables]
    returns = pd.concat(tables, axis=1, sort=True)
    returns = returns.loc[:, ~returns.columns.duplicated()]
    if "mkt" not in returns:
        raise UserError(f"{', '.join(paths)}: no market factor (Mkt-RF). Add the three-factor file to --factors.")
    if "smb5" in returns and "smb" not in returns:
        note = "The three- and four-factor alphas use the five-factor file's SMB. The three-factor file has their own."
        return Factors(returns.assign(smb=returns["smb5"]), period, [note])
    return Factors(returns, period, [])


def _common_period(paths: Sequence[str], tables: list[pd.DataFrame]) -> Period:
    periods = [Period.of(table.index.to_numpy("datetime64[D]")) for table in tables]
    first = periods[0]
    for path, period in zip(paths, periods, strict=True):
        if period.name != first.name:
            raise UserError(
                f"{path}: its rows are {period.name}s, and those of {paths[0]} are {first.name}s. Give one kind."
            )
    return first


def _read_file(path: str) -> pd.DataFrame:
    """The file's factors as fractions, by date."""
    with side_header(path, "factors", None, _is_factor, least_names=1) as header:
        columns = {_FACTOR_OF[simple_name(name)]: name for name in header.names if _is_factor(name)}
        if not columns:
            raise header.error("no factor, such as Mkt-RF or Mom", "Give a file from Kenneth French's data library.")
        date = header.lookup("date") or header.cells[0] or "date"  # French leaves the heading of the dates blank
        if header.format:
            file = SideFile.read(header, [date, *columns.values()], None)
        else:
            file = SideFile.first_table(header, date)
        numbers = {factor: file.numbers(name) for factor, name in columns.items()}
        values = pd.DataFrame(numbers, pd.DatetimeIndex(file.dates(date)))
        repeated = np.flatnonzero(values.index.duplicated())
        if len(repeated):
            raise UserError(f"{file.rows.place(repeated[0], date)}: this date is there twice. Delete one row.")
        # A cell such as 1.5% has already been read as a fraction.
        has_per_cent_signs = any("%" in str(file.rows.columns[name][0]) for name in columns.values())

    values = values.mask(values.isin(_MISSING)).sort_index()
    if not has_per_cent_signs and values.std().max() > _LEAST_SPREAD_IN_PER_CENT:
        values = values / 100
    is_five_factor_file = "rmw" in values
    if is_five_factor_file:
        return values.rename(columns={"smb": "smb5"})
    return values


def _is_factor(name: str) -> bool:
    return simple_name(name) in _FACTOR_OF
