"""Read files of factors' returns, and tell returns from whatever else they hold.

A file has a column for each factor, as Kenneth French's do; a row for each factor and date, as JKP's; or a sheet for
each factor, as AQR's.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError, suggestion
from stocklstm.config.side_files import Entry, SideOptions, path_of
from stocklstm.evaluation.alphas import OF_FIVE_FACTOR_FILE, Factors
from stocklstm.ingest.column_names import simple_name
from stocklstm.ingest.periods import Period
from stocklstm.ingest.read.chunks import folded, trimmed
from stocklstm.ingest.read.find_header import is_value, split_line
from stocklstm.ingest.read.header import Header, fold_name
from stocklstm.ingest.read.sources import Source
from stocklstm.ingest.recognise.first_rows import is_date_column
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader

MOST_FACTORS = 40
# Our name for each usual factor, by the name of its column. Any other goes by its column's.
_FACTOR_OF = {
    "mktrf": "mkt",
    "mkt": "mkt",
    "rmkt": "mkt",
    "smb": "smb",
    "hml": "hml",
    "hmlff": "hml",
    "mom": "mom",
    "umd": "mom",
    "wml": "mom",
    "rmw": "rmw",
    "cma": "cma",
}
_RISK_FREE = {"rf", "riskfree", "riskfreerate"}
_NO_FACTORS = {*_RISK_FREE, "date", "dateff", "year", "month", "day", "yyyymm", "index"}
_COUNT = re.compile(r"(n|num|number|count)_.*|.*_count|n|count|nobs|nstocks|nfirms|nlong|nshort|direction")
# The columns of a file in long form.
_NAME_COLUMNS = ("name", "factor", "factorname", "signalname", "characteristic", "theme", "cluster", "variable")
_RETURN_COLUMNS = ("ret", "return", "returns", "factorreturn", "value")
# Rows that differ in one of these are other versions of a factor, and are never mixed.
_VERSION_COLUMNS = ("location", "country", "excntry", "region", "weighting", "freq", "frequency", "pf", "port")
_KNOWN_NAMES = {*_FACTOR_OF, "date"}
# Where most columns have such names, they are one factor in several places. The first two lines are AQR's.
_PLACE = re.compile(
    "aus|aut|bel|can|che|deu|dnk|esp|fin|fra|gbr|grc|hkg|irl|isr|ita|jpn|nld|nor|nzl|prt|sgp|swe|usa|"
    "global|globalexusa|europe|northamerica|pacific|"
    "us|uk|unitedstates|unitedkingdom|japan|germany|france|canada|australia|china|india|chn|kor|"
    "world|developed|emerging"
)
_LEAST_ROWS = 20  # with fewer, returns may all have one sign, or be whole per cents, by chance
_MOST_PERSISTENCE = 0.9  # no return is so closely correlated with the one before, and most levels are
# Tells per cents from fractions. As a fraction, even a monthly factor has a standard deviation below this. In per
# cent, even a daily one has a standard deviation above it.
_LEAST_SPREAD_IN_PER_CENT = 0.12


@dataclass(frozen=True)
class _Table:
    """The numbers of a file or a sheet, which may not all be returns."""

    values: pd.DataFrame  # by date, under the file's own names
    has_per_cent_signs: bool  # a cell such as 1.5% has already been read as a fraction


def read_factors(entries: Sequence[Entry]) -> Factors | None:
    """Read the factors of all files, side by side. Where two have the same usual factor, the first one's is used."""
    if not entries:
        return None
    notes: list[str] = []
    tables = [_read_file(SideReader(SideOptions.of("factors", entry), warnings=notes)) for entry in entries]
    period = _common_period([*map(path_of, entries)], tables)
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
    periods = [_period_of(table) for table in tables]
    first = periods[0]
    for path, period in zip(paths, periods, strict=True):
        if period.name != first.name:
            raise UserError(
                f"{path}: its rows are {period.name}s, and those of {paths[0]} are {first.name}s. Give one kind."
            )
    return first


def _period_of(table: pd.DataFrame) -> Period:
    return Period.of(table.index.to_numpy("datetime64[D]"))


def _read_file(reader: SideReader) -> pd.DataFrame:
    """Return the file's factors as fractions, by date."""
    path = reader.options.path
    tables = _read_tables(reader)
    asked = {_factor_name(name) for name in reader.options.columns}
    found = {_factor_name(name): name for table in tables.values() for name in table.values}
    for name in reader.options.columns:
        if _factor_name(name) not in found:
            hint = suggestion(name, list(found.values())) or f" It has {_some(list(found.values()))}."
            raise UserError(f"{path}: no factor {name!r}. Check columns in --factors.{hint}")

    parts = {}
    others: list[str] = []
    for sheet, table in tables.items():
        given = _under_our_names(table.values, reader)
        wanted = [name for name in given if name in asked or (not asked and simple_name(name) not in _NO_FACTORS)]
        returns = _returns_among(replace(table, values=given[wanted]), reader)
        others += [found[name] for name in wanted if name not in returns]
        if returns.shape[1]:
            parts[sheet] = returns
    if not parts or (asked and others):
        cause = f"these columns are no returns: {_some(others)}" if others else "no factor"
        raise UserError(f"{path}: {cause}. Give a date, and each period's returns as fractions or in per cent.")
    if others:
        reader.warnings.append(f"{Path(path).name}: these columns are no returns, and so no factors: {_some(others)}.")

    values = _side_by_side(parts, reader)
    if values.shape[1] > MOST_FACTORS:
        fix = f"List those that you need, as in {reader.written_with('columns', [found[name] for name in values][:2])}"
        raise UserError(f"{path}: {values.shape[1]} factors, and the limit is {MOST_FACTORS}. {fix}")
    is_five_factor_file = "rmw" in values
    return values.rename(columns=OF_FIVE_FACTOR_FILE) if is_five_factor_file else values


def _under_our_names(values: pd.DataFrame, reader: SideReader) -> pd.DataFrame:
    """Rename the columns. Of two for one factor, such as Mkt and Mkt-RF, the more usual is kept."""
    preference = {name: place for place, name in enumerate(_FACTOR_OF)}
    kept: dict[str, str] = {}
    for name in sorted(values.columns, key=lambda name: preference.get(simple_name(name), 0)):
        first = kept.setdefault(_factor_name(name), name)
        if first != name:
            reader.warnings.append(f"{Path(reader.options.path).name}: {name} is left out, since {first} is used.")
    return values[[name for name in values if name in kept.values()]].rename(columns=_factor_name)


def _side_by_side(sheets: dict[str, pd.DataFrame], reader: SideReader) -> pd.DataFrame:
    """Join the sheets' factors, unless the sheets are versions of each other, as daily and monthly ones are."""
    names = pd.Index([name for table in sheets.values() for name in table])
    if names.has_duplicates or len({_period_of(table).name for table in sheets.values()}) > 1:
        raise _must_choose(reader, {"sheet": list(sheets)})
    if _period_of(next(iter(sheets.values()))).name == "month":
        sheets = {sheet: table.set_axis(table.index + pd.offsets.MonthEnd(0)) for sheet, table in sheets.items()}
    return pd.concat(sheets.values(), axis=1, sort=True)


def _read_tables(reader: SideReader) -> dict[str, _Table]:
    """Return the file's one table, or that of each sheet which has dated numbers."""
    keep = dict(reader.options.keep)
    with reader.sheets() as sheets:
        names = [name for name, sheet in sheets.items() if _has_dated_numbers(reader, sheet)]
        names = [name for name in names if simple_name(name) not in _RISK_FREE]
        if sheets and "sheet" in keep:
            names = [_chosen(reader, "sheet", keep.pop("sheet"), names)]
        if not names:
            with reader.header(_KNOWN_NAMES, least_names=1) as header:
                return {"": _read_table(reader, header, keep, header.source.stem)}

        tables = {}
        for name in names:
            with reader.header(_KNOWN_NAMES, least_names=1, sheet=sheets[name]) as header:
                tables[name] = _read_table(reader, header, keep, _factor_of_sheet(name))
            values = tables[name].values
            if len(names) > 1 and values.shape[1] == 1 and simple_name(values.columns[0]) in _RETURN_COLUMNS:
                values.columns = [_factor_of_sheet(name)]
    unread = [name for name in sheets if name not in names]
    if unread:
        reader.warnings.append(f"{Path(reader.options.path).name}: passed over the sheets {_some(unread)}.")
    return tables


def _has_dated_numbers(reader: SideReader, sheet: Source) -> bool:
    """Tell a sheet of returns from one of definitions, sources or disclosures."""
    with Header(sheet, []).open_rows() as (text, _):
        rows_of_values = (line for line in text if sum(map(is_value, split_line(line, ","))) > 1)
        if len(list(islice(rows_of_values, 3))) < 3:
            return False
    with replace(reader, warnings=[]).header(_KNOWN_NAMES, least_names=1, sheet=sheet) as header:
        has_named_date = "date" in reader.roles(header, {"date": "date"})
        return has_named_date or is_date_column(replace(header, cells=["date", *header.cells[1:]]), "date")


def _factor_of_sheet(name: str) -> str:
    return re.sub(r"(?i)[ _-]+factors?$", "", name.strip())  # as AQR's "BAB Factors"


def _date_column(reader: SideReader, header: Header) -> str:
    """Return the column of the dates. French leaves its heading blank."""
    return reader.roles(header, {"date": "date"}).get("date") or header.cells[0] or "date"


def _value_columns(header: Header, date: str) -> list[str]:
    return [name for name in header.names if name != date and name not in header.date_parts]


def _read_table(reader: SideReader, header: Header, keep: dict[str, str], own_name: str) -> _Table:
    """Read one version of a table's factors. `own_name` is the factor's, if the columns are places."""
    date = _date_column(reader, header)
    names = _value_columns(header, date)
    by_simple_name = {simple_name(name): name for name in names}
    factor, value = (
        next((by_simple_name[name] for name in usual if name in by_simple_name), None)
        for usual in (_NAME_COLUMNS, _RETURN_COLUMNS)
    )
    if factor and value and header.lookup(date) and not by_simple_name.keys() & _FACTOR_OF:
        versions = [name for name in names if simple_name(name) in _VERSION_COLUMNS]
        given = [reader.require(header, name, "keep") for name in keep]
        file = reader.read(header, [date, factor, value, *versions, *given])
        return _from_long_form(reader, _one_version(reader, file, keep), date, factor, value)

    file = reader.read_first_table(header, date)
    asked = {_factor_name(name) for name in reader.options.columns}
    asked_names = [name for name in names if _factor_name(name) in asked]
    places = [name for name in names if _PLACE.fullmatch(simple_name(name))]
    if len(places) > max(1, len(names) / 2) and not asked_names:
        return _of_one_place(reader, _one_version(reader, file, _without(keep, "location")), date, names, own_name)

    file = _one_version(reader, file, keep)
    of_text = [name for name in names if not _is_usual(name) and np.isnan(file.parse(name).values).all()]
    if of_text and not asked:
        note = f"these columns hold no number, and are no factors: {_some(of_text)}"
        reader.warnings.append(f"{Path(reader.options.path).name}: {note}.")
    factors = [name for name in names if name not in of_text and simple_name(name) not in _NO_FACTORS]
    return _by_date(file, date, asked_names if asked else factors)


def _by_date(file: SideFile, date: str, names: list[str]) -> _Table:
    numbers = {name: file.numbers(name, is_series=True) for name in names}
    values = pd.DataFrame(numbers, pd.DatetimeIndex(file.dates(date)))
    repeated = np.flatnonzero(values.index.duplicated())
    if len(repeated):
        first = int(np.argmax(values.index == values.index[repeated[0]]))
        used = [date, *file.header.date_parts, *names]
        raise file.conflict(first, repeated[0], "another row has the same date", used)
    return _Table(values.sort_index(), _has_per_cent_signs(file, names))


def _of_one_place(reader: SideReader, file: SideFile, date: str, places: list[str], factor: str) -> _Table:
    if "location" not in reader.options.keep:
        raise _must_choose(reader, {"location": places})
    table = _by_date(file, date, [_chosen(reader, "location", reader.options.keep["location"], places)])
    values = table.values.set_axis([factor], axis=1)
    if _period_of(values).name == "day":  # a blank is a holiday there, while other places trade
        values = values.dropna()
    return replace(table, values=values)


def _from_long_form(reader: SideReader, file: SideFile, date: str, factor: str, value: str) -> _Table:
    """Give each factor its column. JKP's returns already have their `direction`, so that is not applied."""
    names = folded(file.rows.columns[factor]).to_pandas()
    if (names == "").any():
        place = file.rows.place((names == "").argmax(), factor)
        raise UserError(f"{place}: the factor's name is blank. Fill it in or delete the row.")
    rows = pd.DataFrame({"date": file.dates(date), "name": names, "value": file.numbers(value, is_series=True)})
    repeated = np.flatnonzero(rows.duplicated(["date", "name"]))
    if len(repeated):
        again = rows.iloc[repeated[0]]
        first = int(np.argmax((rows["date"] == again["date"]) & (rows["name"] == again["name"])))
        raise file.conflict(first, repeated[0], "another row has the same factor and date", [date, factor, value])

    values = rows.pivot(index="date", columns="name", values="value").rename_axis(index=None, columns=None)
    asked = {_factor_name(name) for name in reader.options.columns}
    if values.shape[1] == 1 and not _is_usual(names[0]) and _factor_name(names[0]) not in asked:
        # One factor alone is also a file with a column for each, and goes by that column.
        reader.warnings.append(f"{Path(reader.options.path).name}: its one factor, {names[0]}, is shown as {value}.")
        values.columns = [value]
    return _Table(values, _has_per_cent_signs(file, [value]))


def _one_version(reader: SideReader, file: SideFile, keep: dict[str, str]) -> SideFile:
    """Take the rows that `keep` chooses, and refuse them if they are still of several places or weightings."""
    for column, wanted in keep.items():
        name = reader.require(file.header, column, "keep")
        chosen = _chosen(reader, name, wanted, _distinct(file, name))
        is_chosen = folded(file.rows.columns[name]).to_numpy(zero_copy_only=False) == chosen.lower()
        file = replace(file, rows=file.rows.take(np.flatnonzero(is_chosen)))
    versions = {name: _distinct(file, name) for name in file.rows.columns if simple_name(name) in _VERSION_COLUMNS}
    open_choices = {name: values for name, values in versions.items() if len(values) > 1}
    if open_choices:
        raise _must_choose(reader, open_choices)
    return file


def _distinct(file: SideFile, name: str) -> list[str]:
    words = trimmed(file.rows.columns[name]).unique().to_pylist()
    return list({word.lower(): word for word in words if word}.values())


def _chosen(reader: SideReader, column: str, wanted: str, choices: list[str]) -> str:
    found = [choice for choice in choices if fold_name(wanted) in (fold_name(choice), choice.removesuffix(".0"))]
    if not found:
        raise UserError(f"{reader.options.path}: no {column} is {wanted!r}. In keep, give one of {', '.join(choices)}.")
    return found[0]


def _must_choose(reader: SideReader, choices: dict[str, list[str]]) -> UserError:
    held = " and ".join(f"{column} ({_some(values)})" for column, values in choices.items())
    usual = ("usa", "vw_cap", "ls")
    example = {column: min(values, key=lambda value: value.lower() not in usual) for column, values in choices.items()}
    fix = f"Choose one, as in {reader.written_with('keep', reader.options.keep | example)}"
    return UserError(f"{reader.options.path}: it holds factors of more than one {held}. {fix}")


def _has_per_cent_signs(file: SideFile, names: list[str]) -> bool:
    return any("%" in cell for name in names for cell in trimmed(file.rows.columns[name]).unique()[:9].to_pylist())


def _returns_among(table: _Table, reader: SideReader) -> pd.DataFrame:
    """Return the columns that are returns, as fractions. No other column has a say in the unit."""
    values = table.values[[name for name in table.values if _may_be_returns(name, table.values[name].dropna())]]
    if not table.has_per_cent_signs and _is_in_per_cent(values, reader):
        values = values / 100
    is_too_large = (values.abs().median() > 0.25) | (values.min() <= -1)
    return values.loc[:, ~is_too_large]


def _may_be_returns(name: str, values: pd.Series) -> bool:
    """Tell returns, in any unit, from a count, a code, a price, a yield or a volatility."""
    if _COUNT.fullmatch(name) or values.empty:
        return False
    if len(values) < _LEAST_ROWS:
        return True
    has_both_signs = values.min() < 0 < values.max()
    if not has_both_signs or (values % 1 == 0).all():
        return False
    deviations = (values - values.mean()).to_numpy()
    return bool(deviations[1:] @ deviations[:-1] < _MOST_PERSISTENCE * deviations @ deviations)


def _is_in_per_cent(values: pd.DataFrame, reader: SideReader) -> bool:
    """Judge the unit by the usual factors, or else by all, which must then agree."""
    usual = values.filter(set(_FACTOR_OF.values()))
    if not usual.empty:
        return bool(usual.std().max() > _LEAST_SPREAD_IN_PER_CENT)
    spreads = values.std()
    if spreads.min() < _LEAST_SPREAD_IN_PER_CENT < spreads.max() and spreads.max() > 10 * spreads.min():
        cause = f"{spreads.idxmin()!r} seems to hold fractions, and {spreads.idxmax()!r} per cents or no returns"
        fix = f"List the factors of one unit, as in {reader.written_with('columns', [spreads.idxmin()])}"
        raise UserError(f"{reader.options.path}: {cause}. {fix}")
    return bool(spreads.max() > _LEAST_SPREAD_IN_PER_CENT)


def _factor_name(column: str) -> str:
    return _FACTOR_OF.get(simple_name(column), fold_name(column))


def _is_usual(name: str) -> bool:
    return simple_name(name) in _FACTOR_OF


def _without(keep: dict[str, str], column: str) -> dict[str, str]:
    return {name: value for name, value in keep.items() if name != column}


def _some(names: list[str]) -> str:
    return ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
