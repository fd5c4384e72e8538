"""The file of `predict --current`: what the user holds now."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.side_files import Entry, SideOptions
from stocklstm.ingest.column_names import BASIC_NAMES, Roles, simple_name
from stocklstm.ingest.read.chunks import RawChunk
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.vocabulary import ABSENT, matching_key
from stocklstm.ingest.recognise.first_rows import first_cells
from stocklstm.ingest.side_files import broker_exports
from stocklstm.ingest.side_files.broker_exports import CASH, OPTION, POSITION, TEXT, TOTAL, Export, cells_of
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.table import Table

_IN_PER_CENT = "weightpct pctweight weightpercent percentweight weightinpercent"
_AMOUNT_NAMES = {
    "shares": "shares quantity qty qtyquantity netqty netquantity quantityavailable sharesheld units",
    "value": (
        "marketvalue mktval mktvalmarketvalue currentvalue curval totalvalue positionvalue presentvalue closingvalue "
        "value"
    ),
    "weight": f"weight weights currentweight {_IN_PER_CENT}",
    "position": "position holding",  # a weight, a number of shares or a side, as its cells show
}
_NAMES = {**_AMOUNT_NAMES, "side": "side longshort positionside", "date": BASIC_NAMES["date"]}
_AMOUNTS = ["shares", "value", "weight"]  # from the most exact
_MORE_ID_NAMES = "tradingsymbol tickersymbol stocksymbol symbolcusip financialinstrument scrip scripname isin"
# Zerodha leaves these out of its Quantity Available.
_MORE_SHARES = {"quantitypledgedmargin", "quantitypledgedloan", "quantitydiscrepant"}
_SHORT = {"short", "s", "sell"}
_LONG = {"long", "l", "buy", "b", ""}
_MOST_SHOWN = 5
_SAYS_PER_CENT = re.compile(r"(?i)%|pct|per.?cent")
_BESIDE_A_TICKER = re.compile(r"[\s.:]+")  # as in AAPL US Equity, AAPL.O and NASDAQ:AAPL
_MOST_BARE_GROSS = 3  # the strategy's is about 2. More, with no per cent sign, may mean per cents, shares or money.
_MOST_GROSS = 10
_MOST_DRIFT = 1.5  # of a weight above 1, as a multiple of the strategy's largest
_HOW_TO_WRITE = "Give each as a share of all the money, such as 0.02 or 2%, and -0.02 or -2% for a short."


@dataclass(frozen=True)
class Current:
    """The positions that the user holds now."""

    # Each position's `id` as text, its `stock` in the table or ABSENT, and its `weight`, `shares` and `value`.
    # Those that the file lacks are NaN. The first that it has of shares, value and weight is known on every row.
    held: pd.DataFrame
    path: str
    has_unit: bool = False  # the file says that its weights are in per cent
    cash: float | None = None  # the sum of its rows of cash, if it gives them as money

    def require_scale_of(self, targets: np.ndarray) -> None:
        """Refuse a bare weight of over all the money, unless the strategy's own weights are about as large."""
        sizes = self.held["weight"].abs()
        if not self.has_unit and sizes.max() > max(1, _MOST_DRIFT * np.abs(targets).max()):
            largest = self.held.iloc[sizes.argmax()]
            cause = f"{largest['id']} has a weight of {largest['weight']:g}, which is more than all the money"
            raise UserError(f"{self.path}: {cause}. {_HOW_TO_WRITE}")


def read_current(entry: Entry, table: Table) -> Current:
    """Read the holdings. Of a file with dates, such as an earlier output or a report's, only the last date counts."""
    reader = SideReader(SideOptions.of("current", entry))
    with reader.header(known_names(_AMOUNT_NAMES) | set(_MORE_ID_NAMES.split())) as header:
        export, ids, roles = _read_table(reader, header)
        file = reader.side_file(export.rows)
        current = _current_in(export, file, ids, roles, reader, table)
    if export.other_tables:
        places = ", ".join(export.other_tables)
        console.warn(f"{reader.options.path}: passed over the table with other columns on {places}.")
    for warning in reader.warnings:
        console.warn(warning)
    return current


def _read_table(reader: SideReader, header: Header) -> tuple[Export, list[str], Roles]:
    """Return the table of holdings, the columns that may name its stocks, and its other columns by role."""
    options = reader.options
    given = [name for role, name in options.roles.items() if role in _AMOUNT_NAMES]
    amount_names = {*" ".join(_AMOUNT_NAMES.values()).split(), *map(simple_name, given)}
    id_names = {*known_names({"id": _MORE_ID_NAMES}), simple_name(options.id_column or "id")}
    export = None
    if header.separator and not header.date_parts:
        export = broker_exports.read_export(
            header, lambda cell: simple_name(cell) in id_names, lambda cell: simple_name(cell) in amount_names
        )
    header = export.rows.header if export else header
    roles = reader.roles(header, _NAMES)
    ids = reader.ids(header, _MORE_ID_NAMES)
    if not ids or not roles.keys() & _AMOUNT_NAMES:
        error = reader.missing_columns(header, "file of holdings", ids, roles, ["weight"])
        raise UserError(f"{error} The role shares or value may stand in place of weight.")
    if "weight" not in roles:
        broker_exports.refuse_trades(header)
    names = [*ids, *roles.values()]
    if export:
        for name in names:
            header.index(name)  # it refuses two columns of one name
    elif any(first_cells(header, names).values()):
        export = Export(reader.read(header, names).rows)
    else:
        export = Export(RawChunk(header, {}, np.empty(0, np.int64), position=0))
    return export, ids, roles


def _current_in(
    export: Export, file: SideFile, ids: list[str], roles: Roles, reader: SideReader, table: Table
) -> Current:
    path = reader.options.path
    nothing = pd.DataFrame({"id": [], "stock": [], "weight": [], "shares": [], "value": []})
    nothing = nothing.astype({"id": str, "stock": np.int64})
    if not len(file.rows.rows):
        return Current(nothing, path)
    roles = _with_settled_amounts(file, roles, reader.options.roles)
    amounts = {role: file.parse(roles[role]).values for role in _AMOUNTS if role in roles}
    if amounts.keys() - {"weight"}:
        file = broker_exports.as_the_data_spells(file, ids, table.ids)
    kinds = broker_exports.kinds_of_rows(export, file, ids, amounts, table.ids)
    is_position = kinds == POSITION
    is_latest = _on_last_date(file, roles, is_position, is_named=bool(reader.options.date_columns))
    names = np.array(broker_exports.row_names(file, ids), object)
    _tell_of_other_rows(file, names, np.where(is_latest, kinds, POSITION))
    money = amounts.get("value", amounts.get("shares", np.full(len(kinds), np.nan)))[(kinds == CASH) & is_latest]
    cash = None if np.isnan(money).all() else float(np.nansum(money))
    if not is_position.any():
        return Current(nothing, path, cash=cash)

    file = replace(file, rows=file.rows.take(np.flatnonzero(is_position)))
    held = file.stocks(ids, table.ids)
    held = held[is_latest[is_position][held["row"]]]
    held, has_unit = _positions(file, held, ids, roles, names[is_position], table)
    return Current(held[nothing.columns], path, has_unit, cash)


def _with_settled_amounts(file: SideFile, roles: Roles, given: Roles) -> Roles:
    """Give a column such as `position` its role. Leave out an amount that is blank, or that the user did not name."""
    roles = dict(roles)
    column = roles.pop("position", None)
    if column:
        values = file.parse(column).values
        values = values[~np.isnan(values)]
        if not len(values) and roles.keys() & _AMOUNTS:
            roles.setdefault("side", column)
        elif (values == values.round()).all() and (np.abs(values) > _MOST_BARE_GROSS).any():
            roles.setdefault("shares", column)
        else:
            roles.setdefault("weight", column)
    amounts = [role for role in _AMOUNTS if role in roles]
    chosen = [role for role in amounts if role in given] or amounts
    filled = [role for role in chosen if not np.isnan(file.parse(roles[role]).values).all()] or chosen[:1]
    return {role: name for role, name in roles.items() if role not in amounts or role in filled}


def _on_last_date(file: SideFile, roles: Roles, is_position: np.ndarray, is_named: bool) -> np.ndarray:
    """Mark the rows of the last date, and any other rows that have none. A broker's dates may be those of purchases."""
    is_latest = np.ones(len(is_position), bool)
    if "date" not in roles or not is_position.any():
        return is_latest
    column = roles["date"]
    cells = np.array(cells_of(file, column), object)
    if "weight" not in roles and not is_named:
        if simple_name(column) == "tradedate" or len(set(cells[is_position])) == 1:
            return is_latest
        option = file.written_with("date_column", column)
        fix = f"If they date purchases, delete the column. If only the last date counts, give {option}"
        raise UserError(f"{file.header.source}: {column!r} has several dates. {fix}")
    positions = np.flatnonzero(is_position)
    dates = replace(file, rows=file.rows.take(positions)).dates(column)
    return ~np.isin(cells, cells[positions[dates < dates.max()]])


def _tell_of_other_rows(file: SideFile, names: np.ndarray, kinds: np.ndarray) -> None:
    parts = []
    for kind in (CASH, TOTAL, OPTION, TEXT):
        rows = np.flatnonzero(kinds == kind)
        shown = [f"{names[row][:30]!r} ({file.rows.place(row, '').line})" for row in rows[:_MOST_SHOWN]]
        more = f" and {len(rows) - _MOST_SHOWN:,} more" if len(rows) > _MOST_SHOWN else ""
        parts += [f"as {kind}, {', '.join(shown)}{more}"] if shown else []
    if parts:
        console.say(f"{file.header.source}: passed over {'; '.join(parts)}.")


def _positions(
    file: SideFile, held: pd.DataFrame, ids: list[str], roles: Roles, names: np.ndarray, table: Table
) -> tuple[pd.DataFrame, bool]:
    """Add the amounts and the ids to the matched rows, and tell whether the weights have a unit."""
    main = next(role for role in _AMOUNTS if role in roles)
    held = _with_amounts(file, held, roles, main)
    # A broker has a row for each account or lot. Two weights of one stock are more likely a mistake.
    is_twice = held.duplicated("key" if main == "weight" else "row")
    for is_wrong, cause in [
        (held[main].isna(), f"the {'quantity' if main == 'shares' else main} is blank. Write 0 if you hold none"),
        (is_twice, "this id stands for two rows or two stocks. Give each stock once"),
    ]:
        if is_wrong.any():
            raise UserError(f"{file.rows.place(held['row'][is_wrong].iloc[0], roles[main])}: {cause}.")
    held = held[held[main] != 0]
    id_column = next(name for name in ids if _holds_keys(file, name, held))
    held = held.assign(id=_names(file, id_column, held, table, names))
    _require_known_ids(file, id_column, held.drop_duplicates("id"), table)
    if main == "weight":
        weights, has_unit = _as_shares(file, roles["weight"], held)
        return held.assign(weight=weights), has_unit

    weights, has_unit = pd.Series(np.nan, held.index), False
    if "weight" in roles:
        with suppress(UserError), console.muted():  # they are not needed, so those in doubt stay unknown
            weights, has_unit = _as_shares(file, roles["weight"], held)
    by_stock = held.assign(weight=weights).groupby(["id", "stock"], sort=False)[_AMOUNTS]
    summed = by_stock.sum().where(by_stock.count().eq(by_stock.size(), axis=0)).reset_index()
    return summed[summed[main] != 0], has_unit


def _with_amounts(file: SideFile, held: pd.DataFrame, roles: Roles, main: str) -> pd.DataFrame:
    """Add the weight, the shares and the value, which are negative for a short. Only `main` must be numbers."""
    blank = np.full(len(file.rows.rows), np.nan)
    amounts = {role: file.parse(roles[role]).values if role in roles else blank for role in _AMOUNTS}
    amounts[main] = file.numbers(roles[main])
    if main == "shares" and simple_name(roles[main]) == "quantityavailable":
        for name in file.rows.columns:
            if simple_name(name) in _MORE_SHARES:
                amounts[main] = amounts[main] + np.nan_to_num(file.numbers(name))
    is_short = amounts[main] < 0
    if "side" in roles:
        sides = [cell.casefold() for cell in cells_of(file, roles["side"])]
        for row, side in enumerate(sides):
            if side not in _SHORT | _LONG and main != "weight":
                raise UserError(f"{file.rows.place(row, roles['side'])}: {side!r} is no side. Write long or short.")
        is_short |= np.isin(sides, list(_SHORT))
    signed = {role: np.where(is_short, -np.abs(values), values) for role, values in amounts.items()}
    return held.assign(**{role: values[held["row"]] for role, values in signed.items()})


def _holds_keys(file: SideFile, column: str, held: pd.DataFrame) -> bool:
    """Tell whether the stocks were matched by this column. A key may end in an issue's number."""
    return all(map(str.startswith, held["key"].map(str.casefold), file.keys(column)[held["row"]]))


def _cells(file: SideFile, column: str, held: pd.DataFrame) -> list[str]:
    cells = cells_of(file, column)
    return [cells[row] for row in held["row"]]


def _names(file: SideFile, column: str, held: pd.DataFrame, table: Table, names: np.ndarray) -> list[str]:
    """Return each id as the data spells it or, if the data lacks it, as this file does. A bond may have only a name."""
    rows = zip(held["stock"], _cells(file, column, held), names[held["row"]], strict=True)
    return [(cell or name) if stock == ABSENT else str(table.ids[stock]) for stock, cell, name in rows]


def _require_known_ids(file: SideFile, column: str, held: pd.DataFrame, table: Table) -> None:
    """Refuse unknown ids, unless they can be a few stocks that have left the data.

    A stock under another id would be sold under that one, and bought again under the data's.
    """
    unknown = held[held["stock"] == ABSENT]
    id_of_key = {matching_key(stock): stock for stock in table.ids}
    for row, name in zip(unknown["row"], unknown["id"], strict=True):
        place = file.rows.place(row, column)
        if not re.search(r"\w", name):
            raise UserError(f"{place}: {name!r} is no stock. Delete the row.")
        words = _BESIDE_A_TICKER.split(name)
        ticker = matching_key(words[-1] if ":" in name else words[0])
        if ticker in id_of_key:
            fix = "If it is that stock, write its id so. If not, delete the row, and close the position yourself."
            raise UserError(f"{place}: the data has no {name!r}, but it has {id_of_key[ticker]!r}. {fix}")
    if 2 * len(unknown) > len(held):
        cause = f"{len(unknown):,} of its {len(held):,} stocks, such as {unknown['id'].iloc[0]!r}, are not in the data"
        fix = f"Give ids like the data's {table.ids[0]!r}. If they are, delete those rows, and close them yourself."
        raise UserError(f"{file.header.source}: {cause}. {fix}")


def _as_shares(file: SideFile, column: str, held: pd.DataFrame) -> tuple[pd.Series, bool]:
    """Return the weights as shares of all the money, and whether the file gives their unit."""
    source = file.header.source
    weights = held["weight"]
    has_sign = np.array(["%" in cell for cell in _cells(file, column, held)], bool)  # those are shares already
    if has_sign.any() and not has_sign.all():
        place = file.rows.place(held["row"][~has_sign].iloc[0], column)
        raise UserError(f"{place}: this weight has no per cent sign, and others have. Write them all alike.")
    has_unit = bool(has_sign.any())
    gross = weights.abs().sum()
    if gross and not has_unit and _SAYS_PER_CENT.search(column):
        if gross <= _MOST_BARE_GROSS:  # a spreadsheet shows 2%, and stores 0.02
            fix = "If they are shares, name the column `weight`. If they are per cents, write each as in 0.5%."
            raise UserError(f"{source}: {column!r} says per cent, but adds up to only {gross:.4g} in size. {fix}")
        weights = weights / 100
        has_unit = True
        console.say(f"{source}: the weights in {column!r} are read as per cents.")
    if weights.abs().sum() > (_MOST_GROSS if has_unit else _MOST_BARE_GROSS):
        fix = _HOW_TO_WRITE if has_unit else f"{_HOW_TO_WRITE} If they are per cents, name the column `weight %`."
        raise UserError(f"{source}: the weights add up to {gross:,.4g} in size. {fix}")
    return weights, has_unit
