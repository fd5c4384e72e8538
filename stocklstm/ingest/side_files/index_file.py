"""The file of `--benchmark`: an index's levels, its returns, or its stocks' weights."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.side_files import Entry, SideOptions
from stocklstm.ingest.column_names import BASIC_NAMES, Roles
from stocklstm.ingest.periods import Period
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.vocabulary import ABSENT
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.table import Table

_NAMES = {
    "date": f"{BASIC_NAMES['date']} month observationdate asofdate",
    "weight": "weight weights indexweight weightpct weightage",
    "ret": f"{BASIC_NAMES['ret']} vwretd sprtrn indexreturn totalreturn",
    "level": f"totalreturnsindex totalreturnindex {BASIC_NAMES['adj_close']} level indexlevel {BASIC_NAMES['close']}",
}
_MOST_DAILY_VOLATILITY = 0.06  # no index moves more, so such returns are in per cent
_MOST_LACKING = 0.02  # of the data's dates, in a file of returns
_LEAST_MATCHED = 0.5  # of the index's weight


@dataclass(frozen=True)
class IndexFile:
    """An index, by either its `levels` or its `weights`."""

    path: str
    notes: list[str]
    levels: pd.Series | None = None  # by date
    weights: pd.DataFrame | None = None  # date, stock (a place in the table's ids) and weight


def read_index(entry: Entry, table: Table) -> IndexFile:
    reader = SideReader(SideOptions.of("benchmark", entry))
    with reader.header(known_names(_NAMES)) as header:
        roles = reader.roles(header, _NAMES)
        role, column = _values(reader, header, roles)
        ids = reader.ids(header) if role == "weight" else []
        if "date" not in roles or (role == "weight" and not ids):
            raise reader.missing_columns(header, "index", ids or [column], roles, ["date"])
        file = reader.read(header, [*ids, roles["date"], column])
        dates = file.dates(roles["date"])
        values = file.numbers(column, is_series=not ids)
        path = reader.options.path
        if ids:
            return IndexFile(path, reader.warnings, weights=_weights(file, ids, column, dates, values, table))

        series = pd.DataFrame({"date": dates, "value": values}).dropna().drop_duplicates()
        repeats = series[series.duplicated("date", keep=False)].sort_values("date").index
        if len(repeats):
            raise file.conflict(repeats[0], repeats[1], "another value has the same date", [roles["date"], column])
    by_date = series.set_index("date")["value"].sort_index()
    if len(by_date) < 2:
        raise UserError(f"{path}: {column!r} has under two values. Give the index's history.")
    if role == "ret" or (role is None and (by_date <= 0).any()):
        return IndexFile(path, reader.warnings, levels=_compounded(path, column, by_date, table, reader.warnings))
    if (by_date <= 0).any():
        fix = f"Mend it or, if these are returns, write {reader.written_with('columns', {'ret': column})}"
        raise UserError(f"{path}: {column!r} is {by_date.min():g} on {by_date.idxmin():%F}, which is no level. {fix}")
    reader.warnings.append(f"{path}: {column!r} is the index's level. Without its dividends, the excess is too high.")
    lacking = _dates_lacking(by_date, table)
    if len(lacking):
        cause = f"{path}: it has no level for {len(lacking):,} of the data's dates, such as {lacking[0]}"
        reader.warnings.append(f"{cause}. The one before stands in, which raises the tracking error.")
    return IndexFile(path, reader.warnings, levels=by_date)


def _values(reader: SideReader, header: Header, roles: Roles) -> tuple[str | None, str]:
    """Return the role and the name of the column to read. A file's only other column has no known role."""
    for role in (*reader.options.roles, "weight", "ret", "level"):
        if role in roles and role != "date":
            return role, roles[role]
    others = [name for name in header.names if name not in (roles.get("date"), *header.date_parts)]
    if len(others) == 1:
        return None, others[0]
    example = reader.written_with("columns", {"level": "NAME"})
    raise header.error("no column holds an index", f"Name its `level`, `ret` or `weight`, as in {example}")


def _compounded(path: str, column: str, returns: pd.Series, table: Table, notes: list[str]) -> pd.Series:
    """Return the levels that returns lead to. A missing return would be lost for good, so few may be."""
    dates = returns.index.to_numpy("datetime64[D]")
    period = Period.of(dates)
    if returns.std() > _MOST_DAILY_VOLATILITY * period.market_days**0.5:
        returns = returns / 100
        notes.append(f"{path}: the returns in {column!r} are read as per cents.")
    if returns.min() <= -1:
        raise UserError(f"{path}: {column!r} loses everything on {returns.idxmin():%F}. Mend that return.")
    lacking = _dates_lacking(returns, table)
    if len(lacking):
        cause = f"{path}: it has no return for {len(lacking):,} of the data's dates, such as {lacking[0]}"
        if len(lacking) > _MOST_LACKING * (len(lacking) + np.isin(table.calendar, dates).sum()):
            raise UserError(f"{cause}. Give those too, or the index's levels.")
        notes.append(f"{cause}. They count as 0.")
    before = returns.index[0] - pd.Timedelta(days=period.calendar_days)
    return pd.concat([pd.Series([1.0], [before]), (1 + returns).cumprod()])


def _dates_lacking(values: pd.Series, table: Table) -> np.ndarray:
    """Return the data's dates that lie between the values' first and last and have none, if both come daily."""
    dates = values.index.to_numpy("datetime64[D]")
    if not table.period.name == Period.of(dates).name == "day":
        return dates[:0]
    return np.setdiff1d(table.calendar[(table.calendar >= dates[0]) & (table.calendar <= dates[-1])], dates)


def _weights(
    file: SideFile, ids: list[str], column: str, dates: np.ndarray, values: np.ndarray, table: Table
) -> pd.DataFrame:
    """Return the weights of the stocks that the data has. Any unit will do, since each date's are scaled to 1."""
    is_wrong = ~(values >= 0)
    if is_wrong.any():
        place = file.rows.place(int(is_wrong.argmax()), column)
        raise UserError(f"{place}: an index's weight cannot be blank or negative. Mend it, or delete the row.")
    rows = file.stocks(ids, table.ids)
    rows = rows.assign(date=dates[rows["row"]], weight=values[rows["row"]]).drop_duplicates(["key", "date", "weight"])
    repeats = rows[rows.duplicated(["key", "date"], keep=False)].sort_values(["key", "date"])["row"]
    if len(repeats):
        raise file.conflict(repeats.iloc[0], repeats.iloc[1], "another weight has the same stock and date", [column])
    rows["weight"] /= rows.groupby("date")["weight"].transform("sum")
    matched = rows[(rows["stock"] != ABSENT) & (rows["weight"] > 0)]
    share = matched["weight"].sum() / rows["weight"].sum()
    cause = f"{file.header.source}: the data lacks stocks with {1 - share:.1%} of the index's weight"
    if not share >= _LEAST_MATCHED:
        raise UserError(f"{cause}. Add them to the data, or give the index's levels.")
    if share < 0.9995:
        file.warnings.append(f"{cause}, so the benchmark holds only the others.")
    return matched[["date", "stock", "weight"]]
