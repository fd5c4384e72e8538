"""What some vendors say about a row's prices: their unit, their currency, and whether the stock traded at all."""

from collections import Counter

import numpy as np

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.data.convert.layouts.returns import Columns, filled, last_known

_QUOTED_ROLES = ("close", "open", "high", "low")
_TRADING_ROLES = (*_QUOTED_ROLES, "adj_close", "previous_close", "ret", "ret_percent", "retx", "volume")


def divide_by_quotation_unit(stock: np.ndarray, columns: Columns, rules: ReadingRules, counts: Counter[str]) -> None:
    """Compustat Global quotes some prices for 1,000 shares."""
    if "quotation_unit" not in columns:
        return
    unit = filled(stock, columns["quotation_unit"])  # a blank does not change it
    is_for_several = (unit > 0) & (unit != 1)
    if not is_for_several.any() or rules.keeps(Fault.QUOTATION_UNIT_IGNORED):
        return
    counts["prices divided by their quotation unit"] += int(is_for_several.sum())
    for role in columns.keys() & _QUOTED_ROLES:
        columns[role][is_for_several] /= unit[is_for_several]


def blank_suspended_days(columns: Columns, rows: int, rules: ReadingRules, counts: Counter[str]) -> np.ndarray:
    """A suspended stock's row repeats its last price, at which nobody can trade. Returns which rows those are."""
    is_suspended = np.zeros(rows, bool)
    if "trade_status" in columns:
        is_suspended |= columns["trade_status"] == 0
    if "suspended" in columns:
        is_suspended |= columns["suspended"] == 1
    if not is_suspended.any() or rules.keeps(Fault.SUSPENDED_DAYS_TRADE):
        return np.zeros(rows, bool)
    counts["suspended days, neither predicted nor bought on"] += int(is_suspended.sum())
    for role in columns.keys() & _TRADING_ROLES:
        columns[role][is_suspended] = np.nan
    return is_suspended


def blank_changes_of_currency(stock: np.ndarray, columns: Columns, rules: ReadingRules, counts: Counter[str]) -> None:
    """Two closes in different currencies give no return."""
    if "currency" not in columns:
        return
    currency = np.where(np.isnan(columns["close"]), np.nan, columns["currency"])
    has_changed = np.abs(currency - last_known(stock, currency)) > 0
    if has_changed.any() and not rules.keeps(Fault.CURRENCY_CHANGE_IS_A_RETURN):
        counts["changes of currency, read as no return"] += int(has_changed.sum())
        columns["ret"][has_changed] = np.nan
