"""From target weights to orders in shares, at the close as it was traded."""

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.ingest.read.vocabulary import ABSENT
from stocklstm.ingest.side_files.current_holdings import Current
from stocklstm.ingest.table import Table, stock_day_keys
from stocklstm.trading.market import DAYS_UNTIL_GONE

_TYPES = {"id": str, "stock": np.int64, "weight": float, "shares": float, "is_listed": bool}
NOTHING_HELD = pd.DataFrame(columns=list(_TYPES)).astype(_TYPES)
_MOST_LEVERAGE = 3
_FARTHEST_FROM_CAPITAL = 0.2
_FARTHEST_FROM_VALUE = 1.4  # as a ratio. A split of 3 for 2 is beyond it.


def valued(current: Current, table: Table, day: int, capital: float | None) -> tuple[pd.DataFrame, float | None]:
    """Return the holdings at a day's close, with the columns of `NOTHING_HELD`, and the capital that they are part of.

    Without one, that is what an export's positions and cash add up to.
    """
    held = current.held
    if held.empty:
        return NOTHING_HELD, capital or current.cash
    stocks = held["stock"].to_numpy(np.int64)
    has_shares = held["shares"].notna().all()
    is_money = has_shares or held["value"].notna().all()
    last_days = _latest_rows(table, np.flatnonzero(table.index["traded"]), stocks, np.full(len(held), day))
    age = day - table.index["day"][last_days]
    held = held.assign(
        is_listed=(stocks != ABSENT) & (last_days >= 0) & (age * table.period.market_days <= DAYS_UNTIL_GONE)
    )
    if not is_money and not capital:
        return held[list(_TYPES)], None

    prices = latest_prices(table, stocks, np.full(len(held), day)) if has_shares or capital else np.nan
    values = held["weight"] * (capital or 0) if not is_money else held["value"]
    if has_shares:
        _require_same_prices(current, held["shares"] * prices)
        values = (held["shares"] * prices).fillna(held["value"])
    if is_money:
        capital = _capital(current, values, capital)
    shares = held["shares"] if has_shares else (values / prices).round()
    return held.assign(weight=values / capital, shares=shares)[list(_TYPES)], capital


def _capital(current: Current, values: pd.Series, given: float | None) -> float:
    own = None if current.cash is None else current.cash + values.sum()
    capital = given or own
    if capital is None or capital <= 0:
        raise UserError(f"{current.path}: it does not say how much money there is in all. Add --capital.")
    if values.abs().sum() > _MOST_LEVERAGE * capital:
        cause = f"its positions are worth {values.abs().sum():,.0f}, and the capital is {capital:,.0f}"
        raise UserError(f"{current.path}: {cause}. Give --capital in the currency of the prices.")
    if not given:
        console.say(f"{current.path}: its positions and cash come to {capital:,.0f}, which stands for --capital.")
    elif own is not None and abs(own / given - 1) > _FARTHEST_FROM_CAPITAL:
        console.warn(f"{current.path}: its positions and cash come to {own:,.0f}, and the orders are for {given:,.0f}.")
    return capital


def _require_same_prices(current: Current, values: pd.Series) -> None:
    """Refuse shares that the broker values far from the data, since an order for them would be of the wrong size."""
    ratios = (values / current.held["value"].replace(0, np.nan)).abs()
    far = current.held[(ratios > _FARTHEST_FROM_VALUE) | (ratios < 1 / _FARTHEST_FROM_VALUE)]
    if len(far):
        first = far.iloc[0]
        cause = (
            f"it values its {first['shares']:g} shares of {first['id']} at {abs(first['value']):,.0f}, and the data's "
            f"close makes them {abs(values[far.index[0]]):,.0f}"
        )
        fix = "Check for a split since that close, or another currency. If the shares are right, delete the values."
        raise UserError(f"{current.path}: {cause}. {fix}")


def latest_prices(table: Table, stocks: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each stock's last close as traded up to its day, or NaN if it has none."""
    prices = table.traits(slice(None), ["price"]).get("price")
    if prices is None:
        fix = "Give a file with a `close`, or use weights alone."
        raise UserError(f"{table.source}: numbers of shares need the close as traded, and it has none. {fix}")
    rows = _latest_rows(table, np.flatnonzero(prices > 0), stocks, days)
    # They are stored in float32. Its shortest spelling is the file's.
    return np.where(rows >= 0, prices[rows].astype(str).astype(float), np.nan)


def _latest_rows(table: Table, rows: np.ndarray, stocks: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return each stock's last of these rows up to its day, or -1."""
    stock = table.stock_of(rows)
    keys = stock_day_keys(stock, table.index["day"][rows])
    found = np.searchsorted(keys, stock_day_keys(stocks, days), side="right") - 1
    return np.where((found >= 0) & (stock[found] == stocks), rows[found], -1)


def orders_in_lots(wanted: np.ndarray, held: np.ndarray, lot: int, most: np.ndarray) -> np.ndarray:
    """Return the orders that take the `held` shares nearest to the `wanted` ones, with at most `most` in each.

    A position that is to be closed is sold whole, odd lot and all. Rounding never turns one into its opposite.
    """
    orders = np.round((wanted - held) / lot) * lot
    closes = (wanted == 0) | ((held + orders) * wanted < 0)
    orders = np.where(closes, -held, orders)
    return np.where(np.abs(orders) > most, np.copysign(np.floor(most / lot) * lot, orders), orders) + 0.0  # never -0
