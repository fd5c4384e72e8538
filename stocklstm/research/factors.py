"""Read Kenneth French's factor files as they are downloaded, or WRDS's table of the same factors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.data.convert.schema import simple_name
from stocklstm.data.periods import Period
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.errors import UserError

_NAMES = {
    "mktrf": "mkt",
    "smb": "smb",
    "hml": "hml",
    "mom": "mom",
    "umd": "mom",
    "wml": "mom",
    "rmw": "rmw",
    "cma": "cma",
}
MODELS = {
    "CAPM": ["mkt"],
    "three-factor": ["mkt", "smb", "hml"],
    "four-factor": ["mkt", "smb", "hml", "mom"],
    "five-factor": ["mkt", "smb5", "hml", "rmw", "cma"],  # its SMB comes from other sorts
}
_MISSING = (-99.99, -999)
_LEAST_SPREAD_IN_PER_CENT = 0.12  # a month's factor as a fraction is below it, and a day's in per cent above


@dataclass(frozen=True)
class Factors:
    returns: pd.DataFrame  # as fractions, by the last day of their period
    period: Period


def read_factors(paths: list[str], notes: list[str]) -> Factors:
    tables = [_read(path) for path in paths]
    periods = [Period.of(table.index.to_numpy("datetime64[D]")) for table in tables]
    for path, period in zip(paths, periods, strict=True):
        if period.name != periods[0].name:
            raise UserError(
                f"{path}: its rows are {period.name}s, and those of {paths[0]} are {periods[0].name}s. Give one kind."
            )
    if periods[0].name == "month":
        tables = [table.set_axis(table.index + pd.offsets.MonthEnd(0)) for table in tables]
    returns = pd.concat(tables, axis=1, sort=True)
    returns = returns.loc[:, ~returns.columns.duplicated()]
    if "mkt" not in returns:
        raise UserError(f"{', '.join(paths)}: no market factor (Mkt-RF). Add the three-factor file to --factors.")
    if "smb5" in returns and "smb" not in returns:
        notes.append(
            "The three- and four-factor alphas use the five-factor file's SMB. The three-factor file has their own."
        )
        returns["smb"] = returns["smb5"]
    return Factors(returns, periods[0])


def _read(path: str) -> pd.DataFrame:
    with side_header(path, "factors", None, lambda name: simple_name(name) in _NAMES, least_names=1) as header:
        columns = {_NAMES[key]: name for name in header.names if (key := simple_name(name)) in _NAMES}
        if not columns:
            raise header.error("no factor, such as Mkt-RF or Mom", "Give a file from Kenneth French's data library.")
        date = header.lookup("date") or header.cells[0] or "date"
        file = (
            SideFile.read(header, [date, *columns.values()], None)
            if header.format
            else SideFile.first_table(header, date)
        )
        values = pd.DataFrame(
            {key: file.numbers(name) for key, name in columns.items()}, pd.DatetimeIndex(file.dates(date))
        )
        for row in np.flatnonzero(values.index.duplicated()):
            raise UserError(f"{file.rows.place(row, date)}: this date is there twice. Delete one row.")
        has_signs = any("%" in str(file.rows.columns[name][0]) for name in columns.values())
    values = values.mask(values.isin(_MISSING)).sort_index()
    values = values / 100 if values.std().max() > _LEAST_SPREAD_IN_PER_CENT and not has_signs else values
    return values.rename(columns={"smb": "smb5"}) if "rmw" in values else values
