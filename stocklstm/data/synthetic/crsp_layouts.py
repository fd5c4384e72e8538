"""A synthetic market in each of CRSP's layouts, with the quirks of the real exports."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.data.synthetic.market import Market, StockDays, permnos, tickers
from stocklstm.ingest.external_sort import group_starts
from stocklstm.ingest.layouts.returns import compound


@dataclass(frozen=True)
class _Quirks:
    """Which rows get each oddity of CRSP's daily files."""

    on_nasdaq: np.ndarray
    is_fund: np.ndarray
    is_delisted: np.ndarray
    exit_is_unreported: np.ndarray  # CRSP lacks the delisting return
    traded_on_exit: np.ndarray  # the day of the delisting has a return of its own too
    only_quoted: np.ndarray  # nothing traded, so the price lies between bid and ask
    lacks_return: np.ndarray
    distribution: np.ndarray  # 1 and 2 on the two rows of a day with two distributions, and NaN elsewhere


def legacy_columns(market: Market, days: StockDays) -> dict[str, Any]:
    """Return the daily file before CIZ, with its negative prices for quotes and its letters for missing values."""
    rows, quirks = _daily_rows(days)
    sign = np.where(quirks.only_quoted, -1, 1)
    has_no_price = quirks.is_delisted & ~quirks.traded_on_exit

    missing_return = pc.if_else(np.isnan(rows.ret), "C", "-99.0")
    ret = pc.if_else(quirks.lacks_return, missing_return, pa.array(rows.ret).cast(pa.string()))

    is_still_active = rows.is_last & ~quirks.is_delisted
    exit_return = pa.array(rows.exit_return, from_pandas=True).cast(pa.string())
    exit_return = pc.if_else(is_still_active, "A", exit_return)
    exit_return = pc.if_else(quirks.exit_is_unreported, "S", exit_return)
    exit_code = np.select(
        [quirks.exit_is_unreported, quirks.is_delisted, is_still_active],
        [574, 233, 100],  # bankrupt, merged, active
        np.nan,
    )
    return {
        "PERMNO": permnos(rows.number),
        "date": market.calendar[rows.day],
        "SHRCD": np.where(quirks.is_fund, 73, 11),
        "EXCHCD": np.where(quirks.on_nasdaq, 3, 1),
        "SICCD": pc.if_else(quirks.is_fund, "Z", "3570"),
        "TICKER": tickers(rows.number),
        "DISTCD": np.select([quirks.distribution == 1, quirks.distribution == 2], [1232, 1272], np.nan),
        "DLSTCD": exit_code,
        "DLRET": exit_return,
        "BIDLO": sign * rows.low,
        "ASKHI": sign * rows.high,
        "PRC": np.where(has_no_price, 0, sign * rows.close),
        "VOL": np.where(quirks.lacks_return, -99, rows.volume),
        "RET": pc.if_else(has_no_price, None, ret),
        "SHROUT": rows.shares,
        "CFACPR": rows.factor,
        "CFACSHR": rows.factor,
        "OPENPRC": rows.open,
    }


def ciz_columns(market: Market, days: StockDays) -> dict[str, Any]:
    """Return the daily CIZ file, where a delisting is a flagged row whose return includes the delisting's."""
    rows, quirks = _daily_rows(days)
    is_delisted = quirks.is_delisted
    own_return = np.where(quirks.traded_on_exit, np.nan_to_num(rows.ret), 0)
    exit_return = compound(own_return, rows.exit_return)
    exit_return[quirks.exit_is_unreported] = np.nan

    def while_listed(values: np.ndarray) -> np.ndarray:
        return np.where(is_delisted, np.nan, values)

    return {
        "PERMNO": permnos(rows.number),
        "Ticker": tickers(rows.number),
        "ShareType": pc.if_else(is_delisted, "N/A", "NS"),
        "SecurityType": pc.if_else(is_delisted, "N/A", pc.if_else(quirks.is_fund, "FUND", "EQTY")),
        "SecuritySubType": pc.if_else(quirks.is_fund, "ETF", "COM"),
        "USIncFlg": pa.repeat("Y", len(rows)),
        "IssuerType": pa.repeat("CORP", len(rows)),
        "PrimaryExch": pc.if_else(quirks.on_nasdaq, "Q", "N"),
        "ConditionalType": pa.repeat("RW", len(rows)),
        "TradingStatusFlg": pc.if_else(is_delisted, "D", "A"),
        "DlyCalDt": market.calendar[rows.day],
        "DlyDelFlg": pc.if_else(is_delisted, "Y", "N"),
        "DlyPrc": np.where(is_delisted, 0, rows.close),
        "DlyCap": while_listed((rows.close * rows.shares).round(2)),
        "DlyRet": np.select([is_delisted, quirks.lacks_return], [exit_return, np.nan], rows.ret),
        "DlyVol": pa.array(rows.volume, mask=is_delisted | quirks.lacks_return),
        "DlyLow": while_listed(rows.low),
        "DlyHigh": while_listed(rows.high),
        "DlyOpen": while_listed(rows.open),
        "ShrOut": rows.shares,
        "DlyCumFacPr": rows.factor,
        "DisSeqNbr": quirks.distribution,
        "DelRet": np.where(is_delisted, exit_return, np.nan),
        "DelActionType": pc.if_else(quirks.exit_is_unreported, "GDR", "MER"),
        "DelReasonType": pc.if_else(quirks.exit_is_unreported, "BKPY", "UNAV"),
    }


def monthly_columns(market: Market, days: StockDays) -> dict[str, Any]:
    """Return the monthly CIZ file. A month's return includes any delisting's."""
    month_of_day = market.calendar.astype("datetime64[M]")
    month_number = (month_of_day - month_of_day[0]).astype(int)
    stock_and_month = days.number * market.days + month_number[days.day]
    starts = group_starts(stock_and_month)
    ends = np.append(starts[1:], len(days))
    last = days.take(ends - 1)  # each stock's last day in each month

    last_market_day = np.searchsorted(month_of_day, month_of_day[last.day], side="right") - 1
    growth = (1 + np.nan_to_num(days.ret)) * (1 + np.nan_to_num(days.exit_return))
    return {
        "PERMNO": permnos(last.number),
        "Ticker": tickers(last.number),
        "MthCalDt": market.calendar[last_market_day],
        "MthDelFlg": pc.if_else(np.isnan(last.exit_return), "N", "P"),
        "MthPrc": last.close.round(4),
        "MthCap": (last.close * last.shares).round(2),
        "MthRet": (np.multiply.reduceat(growth, starts) - 1).round(6),
        "MthVol": np.add.reduceat(days.volume, starts),
    }


def _daily_rows(days: StockDays) -> tuple[StockDays, _Quirks]:
    """Return the rows of both daily layouts: rounded as by CRSP, and two for a day with two distributions."""
    has_two_distributions = (days.quirk > 0.5) & (days.quirk < 0.501)  # one day in a thousand
    day_of_row = np.repeat(np.arange(len(days)), 1 + has_two_distributions)
    rows = days.take(day_of_row)
    quirks = _quirks(rows, day_of_row)
    rows = replace(
        rows,
        open=np.where(quirks.only_quoted, np.nan, rows.open.round(4)),
        high=rows.high.round(4),
        low=rows.low.round(4),
        close=rows.close.round(4),
        volume=np.where(quirks.only_quoted, 0, rows.volume).astype(np.int64),
        shares=rows.shares.astype(np.int64),
    )
    return rows, quirks


def _quirks(rows: StockDays, day_of_row: np.ndarray) -> _Quirks:
    is_delisted = ~np.isnan(rows.exit_return)
    kind_of_exit = rows.number % 3  # 0 is unreported, 1 traded on its last day, and 2 is ordinary
    is_second_of_two = np.append(False, day_of_row[1:] == day_of_row[:-1])
    is_first_of_two = np.append(is_second_of_two[1:], False)
    return _Quirks(
        on_nasdaq=rows.number % 2 == 1,
        is_fund=rows.number % 20 == 19,
        is_delisted=is_delisted,
        exit_is_unreported=is_delisted & (kind_of_exit == 0),
        traded_on_exit=is_delisted & (kind_of_exit == 1),
        only_quoted=(rows.quirk < 0.01) & ~is_delisted,
        lacks_return=((rows.quirk > 0.999) | np.isnan(rows.ret)) & ~is_delisted,
        distribution=np.select([is_first_of_two, is_second_of_two], [1, 2], np.nan),
    )
