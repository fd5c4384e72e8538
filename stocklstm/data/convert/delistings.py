"""Add what a stock's holders got when it left the market. Without that, the worst losses would be missing."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.deduplicate import SortedRows, StockChunk
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.crsp_ciz import DELISTING_NAMES, POOR_PERFORMANCE, legacy_codes
from stocklstm.data.convert.returns import Columns, filled
from stocklstm.data.convert.schema import ROLES, find_roles, simple_name
from stocklstm.data.convert.staging import LETTER_CODES, flag_values
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.errors import UserError

# Shumway's corrections for a delisting for poor performance whose return CRSP lacks.
_MISSING_RETURN = {"NYSE or AMEX": -0.30, "Nasdaq": -0.55}
_STILL_ACTIVE = 100
UNEXPLAINED = "delistings with neither a return nor a reason"
_TABLE_NAMES = DELISTING_NAMES | {
    "id": ROLES["id"],
    "date": "dlstdt delistingdt date",
    "return_date": "deldlydt",
    "delisting_return": "dlret delret",
    "delisting_code": "dlstcd",
}


@dataclass(frozen=True)
class DelistingTable:
    """The delistings of `data.delistings` that concern the prices' stocks and dates."""

    events: pd.DataFrame  # by stock: day, delisting_return and delisting_code

    @classmethod
    def read(cls, options: ReadingOptions, rows: SortedRows, layout: Layout) -> "DelistingTable":
        assert options.delistings and rows.calendar is not None
        known = " ".join(_TABLE_NAMES.values()).split()
        with side_header(
            options.delistings, "data.delistings", options.encoding, lambda name: simple_name(name) in known
        ) as header:
            roles = find_roles(header, ReadingOptions(), _TABLE_NAMES)
            if not {"id", "date"} <= roles.keys() or not any(role.startswith("delisting") for role in roles):
                fix = "Give PERMNO with DLSTDT, DLSTCD and DLRET, or with DelistingDt, DelRet and the four Del types."
                raise header.error("this is no table of delistings", fix)
            file = SideFile.read(header, list(roles.values()), options.date_format)
            pairs, dates = file.stocks([roles["id"]], rows.ids), file.dates(roles["date"], may_be_blank=True)
            if layout.has_delisting_rows and "return_date" in roles and rows.period.name == "day":
                dates = np.fmax(dates, file.dates(roles["return_date"], may_be_blank=True))
            values = {
                role: file.numbers(roles[role], LETTER_CODES)
                for role in roles.keys() & {"delisting_return", "delisting_code"}
            }
            flags = {
                role: flag_values(file.rows.columns[roles[role]], words)
                for role, words in POOR_PERFORMANCE.items()
                if role in roles
            }
        values.setdefault("delisting_code", legacy_codes(flags) + np.zeros(len(dates)))
        events = pd.DataFrame({"delisting_return": np.nan, **values})
        if rows.period.name == "month":  # whichever of its days the month is dated by
            same_month = np.searchsorted(rows.calendar, dates.astype("datetime64[M]")).clip(max=len(rows.calendar) - 1)
            in_it = rows.calendar[same_month].astype("datetime64[M]") == dates.astype("datetime64[M]")
            dates = np.where(in_it, rows.calendar[same_month], dates)
        events["day"] = np.searchsorted(rows.calendar, dates)
        events = events[
            (dates >= rows.calendar[0]) & (dates <= rows.calendar[-1]) & (events.delisting_code != _STILL_ACTIVE)
        ]
        events = events.merge(pairs, left_index=True, right_on="row").sort_values(["stock", "day"])
        return cls(events.drop_duplicates("stock", keep="last").set_index("stock"))

    def join(self, chunk: StockChunk, columns: Columns, layout: Layout) -> tuple[StockChunk, Columns]:
        """Put each delisting on its stock's row of that day, which is added if the prices lack it."""
        keys = (chunk.stock.astype(np.int64) << 32) + chunk.day
        events = self.events.loc[chunk.stock[0] : chunk.stock[-1]]
        stock, day = events.index.to_numpy(np.int64), events.day.to_numpy()
        reach = int(layout.has_delisting_rows)  # such a row follows the last trade
        before = np.searchsorted(keys, (stock << 32) + day + reach, side="right") - 1
        is_listed = (before >= 0) & (chunk.stock[before] == stock)
        events, before = events[is_listed], before[is_listed]
        lacks_row = chunk.day[before] < events.day.to_numpy()
        places, rows = before[lacks_row] + 1, before + np.cumsum(lacks_row)

        def inserted(values: np.ndarray, new: object = np.nan) -> np.ndarray:
            return np.insert(values, places, new)  # type: ignore[call-overload]

        origins = inserted(np.arange(len(keys)), places - 1)
        longer = replace(chunk, stock=chunk.stock[origins], day=inserted(chunk.day, events.day[lacks_row]))
        values = {name: inserted(column) for name, column in chunk.values.items()}
        longer = replace(longer, values=values, place=lambda row: chunk.place(origins[row]))
        columns = {role: inserted(column) for role, column in columns.items() if role not in POOR_PERFORMANCE}
        for role, given in (
            ("delisting_return", events.delisting_return),
            ("delisting_code", events.delisting_code),
            ("in_delisting_table", 1),
        ):
            columns[role] = np.full(len(origins), np.nan)  # the table replaces the file's own, or both would count
            columns[role][rows] = given
        return longer, columns


def final_returns(chunk: StockChunk, columns: Columns, corrections: Corrections, counts: Counter[str]) -> np.ndarray:
    """Each row's delisting return: the known one, or the convention for poor performance. Otherwise NaN."""
    blank = np.full(len(chunk.day), np.nan)
    final, code = columns.get("delisting_return", blank), columns.get("delisting_code", blank)
    final = np.where((final >= -1) & (code != _STILL_ACTIVE), final, np.nan)
    lacking = np.isnan(final) & ((code == 500) | ((code >= 520) & (code <= 584)))
    exchange = columns.get("exchange_code", blank)
    nasdaq = np.isin(exchange, (3, 33))
    if (lacking & ~(exchange > 0)).any():  # after its last trade, a stock's code is 0 or blank
        last_traded = np.isin(filled(chunk.stock, np.where(exchange > 0, exchange, np.nan)), (3, 33))
        if (lacking & last_traded & ~nasdaq).any() and corrections.apply(2, "a delisting with no exchange loses 30%"):
            nasdaq = last_traded
    for rows, (name, value) in zip((~nasdaq, nasdaq), _MISSING_RETURN.items(), strict=True):
        counts[f"missing delisting returns set to {value:.0%} ({name})"] += int((lacking & rows).sum())
        final[lacking & rows] = value
    counts["missing delisting returns left missing, as for a merger"] += int((np.isnan(final) & (code >= 200)).sum())
    if "delisting_unexplained" in columns:
        counts[UNEXPLAINED] += int((columns["delisting_unexplained"] & np.isnan(final)).sum())
    _refuse_second_delistings(chunk, final)
    return final


def find_warnings(
    roles: dict[str, str], options: ReadingOptions, layout: Layout, counts: Counter[str], exits: int
) -> list[str]:
    """`exits` is the number of stocks that end before the file does."""
    warnings, fix = [], "or give CRSP's table of them with --data.delistings."
    knows_why = roles.keys() & {"delisting_code", "delisting_action", "delisting_reason"} or options.delistings
    if counts[UNEXPLAINED]:
        cause = (
            f"{counts[UNEXPLAINED]:,} delistings have no return, and without their reason no loss is put in its place"
        )
        warnings.append(f"{cause}. Export DelActionType, DelReasonType, DelPaymentType and DelStatusType, {fix}")
    elif layout.has_signed_prices and exits and not knows_why and "delisting_flag" not in roles:
        needed = "the delisting flag and the four Del types" if layout.has_delisting_rows else "DLRET and DLSTCD"
        cause = f"{exits:,} stocks leave the file, and it does not say why, so their delisting losses may be missing"
        warnings.append(f"{cause}. Export {needed}, {fix}")
    by_convention = sum(count for rule, count in counts.items() if rule.startswith("missing delisting returns set"))
    if by_convention and not roles.keys() & {"exchange_code", "delisting_exchange"}:
        warnings.append(
            "the file has no EXCHCD or PrimaryExch, so Nasdaq's missing delisting returns are -30%, not -55%."
        )
    if simple_name(roles.get("exchange_code", "")) == "hexcd" and (by_convention or options.common_stocks):
        warnings.append(
            "HEXCD is a stock's latest exchange, on all of its dates, so it looks ahead. Export EXCHCD instead."
        )
    return warnings


def _refuse_second_delistings(chunk: StockChunk, final: np.ndarray) -> None:
    """A merge on PERMNO alone copies a delisting to every row, which would leak it into the stock's whole past."""
    rows = np.flatnonzero(np.nan_to_num(final))
    for again in rows[1:][np.diff(chunk.stock[rows]) == 0]:
        fix = "Keep them on its last row alone: merge delistings on PERMNO and date."
        raise UserError(f"{chunk.place(again)}: this stock has a delisting return or code on an earlier day too. {fix}")
