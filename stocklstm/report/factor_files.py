"""Read files of factors' returns: Kenneth French's as they are downloaded, WRDS's table, or any other by date."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.side_files import Entry, SideOptions, path_of
from stocklstm.data.convert.column_names import simple_name
from stocklstm.data.convert.side_files.reader import SideReader
from stocklstm.data.periods import Period
from stocklstm.data.read.header import fold_name
from stocklstm.errors import UserError
from stocklstm.evaluation.alphas import OF_FIVE_FACTOR_FILE, Factors

MOST_FACTORS = 40
# Our name for each usual factor, by the name of its column. Any other goes by its column's.
_FACTOR_OF = {
    "mktrf": "mkt",
    "rmkt": "mkt",
    "smb": "smb",
    "hml": "hml",
    "mom": "mom",
    "umd": "mom",
    "wml": "mom",
    "rmw": "rmw",
    "cma": "cma",
}
_NO_FACTORS = {"rf", "riskfree", "date", "dateff", "year", "month", "day", "yyyymm", "index"}
# Tells per cents from fractions. As a fraction, even a monthly factor has a standard deviation below this. In per
# cent, even a daily one has a standard deviation above it.
_LEAST_SPREAD_IN_PER_CENT = 0.12


def read_factors(entries: Sequence[Entry]) -> Factors | None:
    """The factors of all files, side by side. Where two files have the same usual factor, the first one's is used."""
    if not entries:
        return None
    notes: list[str] = []
    tables = [_read_file(SideReader(SideOptions.of("factors", entry), warnings=notes)) for entry in entries]
    period = _common_period([*map(path_of, entries)], tables)
    if period.name == "month":
        tables = [table.set_axis(table.index + pd.offsets.MonthEnd(0)) for table in tables]
    usual = {*_FACTOR_OF.values(), *OF_FIVE_FACTOR_FILE.values()}
    factors: dict[str, pd.Series] = {}
    for number, table in enumerate(tables, start=1):
        for name, returns in table.items():
            is_namesake = name in factors and name not in usual and not returns.equals(factors[name])
            factors.setdefault(f"{name}_{number}" if is_namesake else name, returns)

    if "smb5" in factors and "smb" not in factors:
        notes.append(
            "The three- and four-factor alphas use the five-factor file's SMB. The three-factor file has their own."
        )
    for name, own_name in OF_FIVE_FACTOR_FILE.items():
        if own_name in factors:
            factors.setdefault(name, factors[own_name])
    if "mkt" not in factors:
        notes.append("No file of --factors has the market (Mkt-RF), so the alphas do not allow for it.")
    return Factors(pd.concat(factors, axis=1, sort=True), period, notes)


def _common_period(paths: Sequence[str], tables: list[pd.DataFrame]) -> Period:
    periods = [Period.of(table.index.to_numpy("datetime64[D]")) for table in tables]
    first = periods[0]
    for path, period in zip(paths, periods, strict=True):
        if period.name != first.name:
            raise UserError(
                f"{path}: its rows are {period.name}s, and those of {paths[0]} are {first.name}s. Give one kind."
            )
    return first


def _read_file(reader: SideReader) -> pd.DataFrame:
    """The file's factors as fractions, by date."""
    path = reader.options.path
    notes = reader.warnings
    with reader.header(_FACTOR_OF, least_names=1) as header:
        # French leaves the heading of the dates blank.
        date = reader.roles(header, {"date": "date"}).get("date") or header.cells[0] or "date"
        names = [reader.require(header, name, "columns") for name in reader.options.columns]
        keys = {date, *header.date_parts}
        names = names or [name for name in header.names if name not in keys and simple_name(name) not in _NO_FACTORS]
        if len(names) > MOST_FACTORS:
            fix = f"List those that you need, as in {reader.written_with('columns', names[:2])}"
            raise header.error(f"{len(names)} factors, and the limit is {MOST_FACTORS}", fix)
        file = reader.read_first_table(header, date)
        of_text = [name for name in names if not _is_usual(name) and np.isnan(file.parse(name).values).all()]
        names = [name for name in names if name not in of_text]
        if not names:
            raise header.error("no factor", "Give a date and factors' returns, as in Kenneth French's data library.")
        if of_text:
            notes.append(f"{Path(path).name}: these columns hold no number, and are no factors: {', '.join(of_text)}.")

        numbers = {
            _FACTOR_OF.get(simple_name(name), fold_name(name)): file.numbers(name, is_series=True) for name in names
        }
        values = pd.DataFrame(numbers, pd.DatetimeIndex(file.dates(date)))
        repeated = np.flatnonzero(values.index.duplicated())
        if len(repeated):
            first = int(np.argmax(values.index == values.index[repeated[0]]))
            raise file.conflict(first, repeated[0], "another row has the same date", [*keys, *names])
        # A cell such as 1.5% has already been read as a fraction.
        has_per_cent_signs = any("%" in str(file.rows.columns[name][0]) for name in names)

    values = values.sort_index()
    # Usual factors decide for the whole file, since another column may be in other units.
    known = values.filter(set(_FACTOR_OF.values()))
    spread = (values if known.empty else known).std().max()
    if not has_per_cent_signs and spread > _LEAST_SPREAD_IN_PER_CENT:
        values = values / 100
    return _as_models_name_them(_without_levels(values, path, notes))


def _without_levels(values: pd.DataFrame, path: str, notes: list[str]) -> pd.DataFrame:
    """A price, an index or a row's number is no return, and compounding it would give nonsense."""
    is_level = (values.abs().median() > 0.25) | (values.min() <= -1)
    if is_level.all():
        raise UserError(f"{path}: its columns are no returns. Give each period's return, as a fraction or in per cent.")
    if is_level.any():
        levels = ", ".join(values.columns[is_level])
        notes.append(f"{Path(path).name}: these columns are no returns, and so no factors: {levels}.")
    return values.loc[:, ~is_level]


def _as_models_name_them(values: pd.DataFrame) -> pd.DataFrame:
    is_five_factor_file = "rmw" in values
    return values.rename(columns=OF_FIVE_FACTOR_FILE) if is_five_factor_file else values


def _is_usual(name: str) -> bool:
    return simple_name(name) in _FACTOR_OF
