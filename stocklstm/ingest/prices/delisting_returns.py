"""Add what a stock's holders got when it left the market. Without that, the worst losses would be missing.

The codes are those of CRSP's legacy file. Other layouts translate their own into them.
"""

from collections import Counter

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.layouts.crsp import CrspLegacy
from stocklstm.ingest.layouts.returns import Columns, compound, filled
from stocklstm.ingest.layouts.vendors import Compustat
from stocklstm.ingest.prices.price_schema import PriceSchema
from stocklstm.ingest.side_files.delistings import STILL_ACTIVE
from stocklstm.ingest.staging.sorted_rows import StockChunk

# Shumway's corrections for a delisting for poor performance whose return CRSP lacks.
_NYSE_LOSS = -0.30
_NASDAQ_LOSS = -0.55
_NASDAQ_CODES = (3, 33)
FIRST_EXIT_CODE = 200  # lower codes mean that the stock still trades

_SET_TO_NYSE_LOSS = f"missing delisting returns set to {_NYSE_LOSS:.0%} (NYSE or AMEX)"
_SET_TO_NASDAQ_LOSS = f"missing delisting returns set to {_NASDAQ_LOSS:.0%} (Nasdaq)"
_UNEXPLAINED = "delistings with neither a return nor a reason"


def add_delisting_returns(chunk: StockChunk, columns: Columns, counts: Counter[str]) -> np.ndarray:
    """Return the column `ret`, with each delisting's return compounded in."""
    ret = columns["ret"]
    if "delisting_flag" in columns:
        counts["delisting rows kept"] += int((columns["delisting_flag"] > 0).sum())
    if "delisting_return" not in columns and "delisting_code" not in columns:
        return ret
    final = _final_returns(chunk, columns, counts)
    _refuse_second_delistings(chunk, final)
    delisted = ~np.isnan(final)
    counts["delisting returns compounded in"] += int(delisted.sum())
    return np.where(delisted, compound(np.nan_to_num(ret), final), ret)


def fold_same_day_delistings(chunk: StockChunk, ret: np.ndarray) -> np.ndarray:
    """Compound a delisting row's return, in place, into the trading row of its date, and return the rows to keep."""
    repeats_a_day = (chunk.day[1:] == chunk.day[:-1]) & (chunk.stock[1:] == chunk.stock[:-1])
    delisting_rows = np.flatnonzero(repeats_a_day) + 1
    with_return = delisting_rows[~np.isnan(ret[delisting_rows])]
    ret[with_return - 1] = compound(np.nan_to_num(ret[with_return - 1]), ret[with_return])
    kept = np.ones(len(ret), bool)
    kept[delisting_rows] = False
    return kept


def delisting_doubts(schema: PriceSchema, options: ReadingOptions, counts: Counter[str], exits: int) -> list[Doubt]:
    """Return the doubts about delistings that may be missing or wrong. `exits` counts the stocks that end early."""
    roles = schema.roles
    layout = schema.layout
    findings = []
    or_table = "or give CRSP's table of them with --data.delistings."
    has_delisting_columns = roles.keys() & {"delisting_code", "delisting_action", "delisting_reason", "delisting_flag"}
    is_crsp = isinstance(layout, CrspLegacy)
    if counts[_UNEXPLAINED]:
        findings.append(
            f"{counts[_UNEXPLAINED]:,} delistings have no return, and without their reason no loss is put in its "
            f"place. Export DelActionType, DelReasonType, DelPaymentType and DelStatusType, {or_table}"
        )
    elif exits and not has_delisting_columns and not options.delistings:
        cause = f"{exits:,} stocks leave the file, and it does not say why, so their delisting losses may be missing"
        if is_crsp:
            needed = "the delisting flag and the four Del types" if layout.has_delisting_rows else "DLRET and DLSTCD"
            findings.append(f"{cause}. Export {needed}, {or_table}")
        elif isinstance(layout, Compustat) and "inactive_reason" not in roles:  # other vendors have none to export
            findings.append(f"{cause}. Export dlrsni.")

    losses_assumed = counts[_SET_TO_NYSE_LOSS] + counts[_SET_TO_NASDAQ_LOSS]
    if is_crsp and losses_assumed and not roles.keys() & {"exchange_code", "delisting_exchange"}:
        findings.append(
            "The file has no EXCHCD or PrimaryExch, so Nasdaq's missing delisting returns are -30%, not -55%."
        )
    return [Doubt("delistings", finding) for finding in findings]


def _final_returns(chunk: StockChunk, columns: Columns, counts: Counter[str]) -> np.ndarray:
    """Return each row's delisting return: the known one, or the usual loss after poor performance, or NaN."""
    blank = np.full(len(chunk.day), np.nan)
    given = columns.get("delisting_return", blank)
    code = columns.get("delisting_code", blank)
    final = np.where((given >= -1) & (code != STILL_ACTIVE), given, np.nan)

    # Code 500 is "reason unavailable", and 520 to 584 are such reasons as bankruptcy or too low a price.
    performed_poorly = (code == 500) | ((code >= 520) & (code <= 584))
    needs_loss = performed_poorly & np.isnan(final)
    on_nasdaq = _is_on_nasdaq(chunk.stock, columns.get("exchange_code", blank), needs_loss)
    final[needs_loss & ~on_nasdaq] = _NYSE_LOSS
    final[needs_loss & on_nasdaq] = _NASDAQ_LOSS
    counts[_SET_TO_NYSE_LOSS] += int((needs_loss & ~on_nasdaq).sum())
    counts[_SET_TO_NASDAQ_LOSS] += int((needs_loss & on_nasdaq).sum())

    still_missing = np.isnan(final)
    has_left = code >= FIRST_EXIT_CODE
    counts["missing delisting returns left missing, as for a merger"] += int((still_missing & has_left).sum())
    if "delisting_unexplained" in columns:
        counts[_UNEXPLAINED] += int((still_missing & columns["delisting_unexplained"]).sum())
    return final


def _is_on_nasdaq(stock: np.ndarray, exchange: np.ndarray, needs_loss: np.ndarray) -> np.ndarray:
    """Mark the rows of Nasdaq stocks. After the last trade the code is 0 or blank, and the last exchange counts."""
    has_exchange = exchange > 0
    if not has_exchange[needs_loss].all():
        exchange = filled(stock, np.where(has_exchange, exchange, np.nan))
    return np.isin(exchange, _NASDAQ_CODES)


def _refuse_second_delistings(chunk: StockChunk, final: np.ndarray) -> None:
    """Refuse a stock that is delisted twice.

    A merge on PERMNO alone copies a delisting to every row, which would leak it into the stock's whole past.
    """
    delistings = np.flatnonzero(np.nan_to_num(final))
    is_same_stock_again = np.diff(chunk.stock[delistings]) == 0
    repeated = delistings[1:][is_same_stock_again]
    if len(repeated):
        cause = "this stock has a delisting return or code on an earlier day too"
        fix = "Keep them on its last row alone: merge delistings on PERMNO and date."
        raise UserError(f"{chunk.place(repeated[0])}: {cause}. {fix}")
