"""The rows of a side file, whole in memory. Their cells are read as the main file's are."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import BASIC_NAMES, CRSP_RETURN_NAMES, simple_name
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.periods import period_ends
from stocklstm.ingest.read.chunks import MISSING_WORDS, RawChunk
from stocklstm.ingest.read.dates import AmbiguousDate, in_timezone, parse_dates, shifted_dates_doubt
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.numbers import Numbers, decimal_mark_in, expand_suffixes, parse_numbers, settled_decimal_mark
from stocklstm.ingest.read.vocabulary import (
    ABSENT,
    BLANK,
    Vocabulary,
    matching_key,
    namesakes,
    normalize_date,
    normalize_id,
)
from stocklstm.ingest.staging.cells import CRSP_MISSING_RETURNS, missing_words_of
from stocklstm.ingest.staging.sorted_rows import telling_apart

_COMPANY_AND_ISSUE = r"^(\d+)-\w+$"  # Compustat's gvkey and iid, such as 1690-01
# What databases write for "no end yet". Compustat's links have an E, and Excel counts 9999-12-31 as 2958465.
_OPEN_END = re.compile(
    r"(?i)[29]999\W?(12\W?31|01\W?01)\b.*|2262-04-11.*|(12\W31|31\W12|31\W?dec)\W?[29]999\b.*|2958465(\.\d*)?|present|current|\.?e"
)
# In American tickers a small p, w or r marks a preferred share, a warrant or a right: QZpA, QZw, QZr.
_MARKED_BY_CASE = re.compile(r"[A-Z]+p[A-Z]|[A-Z]{2,}(p|w|r|rw)")
_YEAR = re.compile(r"(19|20)\d\d")
_MISSING_IN_SERIES = (-99.99, -999)  # as in Kenneth French's files


@dataclass(frozen=True)
class SideFile:
    """A side file's rows, and the ways to read its columns as ids, dates or numbers."""

    rows: RawChunk
    own: ReadingOptions  # the keys that were given for this file
    main: ReadingOptions  # the main file's, which serve where this one leaves a doubt
    warnings: list[str]
    doubt: Callable[[Doubt], None]  # this and the next are the `SideReader`'s
    written_with: Callable[[str, object], str]

    @property
    def header(self) -> Header:
        return self.rows.header

    def stocks(self, names: list[str], ids: list[Any]) -> pd.DataFrame:
        """Match this file's rows to the main file's `ids`, by whichever of the columns `names` matches the most.

        Each match has the `row` here, its `key` (see `matching_key`), and its `stock`: a place in `ids`, or `ABSENT`.
        """
        cased = self._told_apart_by_case(names, [str(stock) for stock in ids])
        stocks = pd.DataFrame({"key": [matching_key(stock, cased) for stock in ids], "stock": range(len(ids))})
        # A row that names only a Compustat company holds for each of its issues.
        company_keys = stocks["key"].str.extract(_COMPANY_AND_ISSUE)[0]
        companies = stocks.assign(key=company_keys).dropna()
        known = pd.concat([stocks, companies])

        matches = [self._match(name, known, cased, ids_have_issues=len(companies) > 0) for name in names]
        best = max(matches, key=lambda pairs: pairs["stock"].count())
        if not best["stock"].count():
            example = str(self.rows.columns[names[0]][0].as_py() or "")[:60]
            cause = f"none of its stocks, such as {example!r}, is in the data, which has {ids[0]!r}"
            raise UserError(f"{self.header.source}: {cause}. Give both files the same kind of id.")
        return best.fillna({"stock": ABSENT}).astype({"stock": np.int64})

    def keys(self, name: str, cased: Collection[str] = ()) -> np.ndarray:
        """Return the `matching_key` of each cell of a column."""
        vocabulary = Vocabulary(normalize_id, ignores_case=False)
        codes = vocabulary.encode(self.rows, name)
        keys = [matching_key(word, cased) for word in vocabulary.words]
        keys.append("")  # BLANK is -1, so it picks this
        return np.array(keys, object)[codes]

    def dates(self, name: str, may_be_blank: bool = False) -> np.ndarray:
        """Read a column of dates. With `may_be_blank`, a blank and an open end, such as 9999-12-31, are NaT."""
        vocabulary = Vocabulary(_without_open_end if may_be_blank else normalize_date)
        codes = vocabulary.encode(self.rows, name)
        is_blank = codes == BLANK
        if is_blank.any() and not may_be_blank:
            place = self.rows.place(is_blank.argmax(), name)
            raise UserError(f"{place}: the date is blank. Fill it in or delete the row.")
        days = np.array([], "datetime64[D]")
        if vocabulary.words:
            days, date_format = self._parse_dates(vocabulary, name)
            days = _at_period_ends(days, date_format)
            days = self._in_timezone(days, vocabulary.words, date_format)
        days = np.append(days, np.datetime64("NaT", "D"))  # BLANK is -1, so it picks this
        return days[codes]

    def parse(self, name: str, missing: frozenset[str] = MISSING_WORDS, is_series: bool = False) -> Numbers:
        """Read a column that may hold text as well as numbers. A series is a file by date alone, as French's are."""
        cells = self.rows.columns[name]
        if simple_name(name) in BASIC_NAMES["volume"].split():
            cells = expand_suffixes(cells)
        parsed = parse_numbers(cells, self._decimal(name), missing | missing_words_of(name))
        codes: list[float] = [*_MISSING_IN_SERIES] if is_series else []
        if simple_name(name) in CRSP_RETURN_NAMES and missing is MISSING_WORDS:  # delistings have their own rule
            codes += CRSP_MISSING_RETURNS
        # Parquet may hold a code in float32.
        is_code = np.isin(parsed.values.astype(np.float32), np.array(codes, np.float32))
        return Numbers(np.where(is_code, np.nan, parsed.values), parsed.text)

    def numbers(self, name: str, missing: frozenset[str] = MISSING_WORDS, is_series: bool = False) -> np.ndarray:
        """Read a column that must hold numbers, with NaN where it is blank or infinite."""
        parsed = self.parse(name, missing, is_series)
        if parsed.text is not None:
            row = int(parsed.text.argmax())
            cell = self.rows.columns[name][row].as_py()[:60]
            raise UserError(f"{self.rows.place(row, name)}: {cell!r} is not a number. Mend or blank the cell.")
        return np.where(np.isinf(parsed.values), np.nan, parsed.values)

    def conflict(self, first: int, second: int, cause: str, used: list[str], id_option: str | None = None) -> UserError:
        """Return the error for two rows that cannot both hold. `used` are the columns whose values were wanted."""
        places = [self.rows.place(row, "") for row in (first, second)]
        return UserError(f"{places[1]}: {cause} as {places[0].line}. {telling_apart(places, used, id_option)}")

    def _parse_dates(self, vocabulary: Vocabulary, name: str) -> tuple[np.ndarray, str | None]:
        """Return the days, and the format that gave them."""
        if not self.own.date_format and not self.main.date_format and all(map(_YEAR.fullmatch, vocabulary.words)):
            return parse_dates(vocabulary.words, "%Y", vocabulary.places), "%Y"
        try:
            return parse_dates(vocabulary.words, self.own.date_format, vocabulary.places), self.own.date_format
        except UserError as error:
            if self.own.date_format or not self.main.date_format:
                raise
            try:
                days = parse_dates(vocabulary.words, self.main.date_format, vocabulary.places)
            except UserError:
                raise error from None
            if isinstance(error, AmbiguousDate):
                self.doubt(self._doubt_about_order(days, name, self.main.date_format))
            return days, self.main.date_format

    def _doubt_about_order(self, days: np.ndarray, name: str, date_format: str) -> Doubt:
        """Return the doubt about dates that are read in the main file's order of day and month.

        In the wrong order, the first days of a year's months all fall in January, up to eleven months early.
        """
        finding = f"The dates in {name!r} can be read more than one way, and are read like the data's, {date_format}."
        calendar = pd.DatetimeIndex(days)
        if (calendar.month > 1).any() or calendar.day.nunique() < 3:
            return Doubt("date_order", f"{finding} To be sure, give this file its own date_format.")
        swapped = re.sub("%[dm]", lambda code: "%m" if code[0] == "%d" else "%d", date_format)
        fix = f"Give the file its own date_format, as in {self.written_with('date_format', swapped)}"
        return Doubt("date_order", f"{finding} All then fall in January, so day and month seem to be swapped.", fix)

    def _in_timezone(self, days: np.ndarray, words: list[str], date_format: str | None) -> np.ndarray:
        timezone = self.own.timezone or self.main.timezone
        if not timezone:
            doubt = shifted_dates_doubt(days, words, date_format, self.written_with("timezone", "Asia/Tokyo"))
            if doubt:
                self.doubt(doubt)
            return days
        return in_timezone(days, words, date_format, timezone)

    def _decimal(self, name: str) -> str:
        """Return a column's decimal mark: as it shows itself, or else the other columns, or else the main file's."""
        if not self.header.separator or self.own.decimal:
            return self.own.decimal or "."
        by_column = settled_decimal_mark(self.rows.small_chunks([name]))
        if by_column:
            return by_column
        by_file = settled_decimal_mark(self.rows.small_chunks(list(self.rows.columns)))
        return by_file or self.main.decimal or decimal_mark_in(self.rows.small_chunks([name]))

    def _told_apart_by_case(self, names: list[str], ids: list[str]) -> set[str]:
        """Return the keys that stand for two stocks, as qzpa does for QZpA and QZPA, in the data or in this file."""
        places: dict[str, object] = {}  # of each spelling here
        for name in names:
            vocabulary = Vocabulary(normalize_id, ignores_case=False)
            vocabulary.encode(self.rows, name)
            places |= dict(zip(vocabulary.words, vocabulary.places, strict=True))

        in_data = namesakes(ids)
        cased = {matching_key(stock) for stock in in_data}
        exact = {matching_key(stock, cased) for stock in in_data}
        for word, place in places.items() if cased else ():
            if matching_key(word) in cased and matching_key(word, cased) not in exact:
                choices = " or ".join(stock for stock in in_data if matching_key(stock) == matching_key(word))
                raise UserError(f"{place}: {word!r} may be {choices}, which are two stocks. Spell it as one of them.")

        pairs = [{word, word.upper()} for word in places if _MARKED_BY_CASE.fullmatch(word) and word.upper() in places]
        of_pairs = set().union(*pairs)
        return cased | {matching_key(stock) for stock in ids if stock in of_pairs}

    def _match(self, name: str, known: pd.DataFrame, cased: set[str], ids_have_issues: bool) -> pd.DataFrame:
        keys = pd.Series(self.keys(name, cased))
        issue = self.header.lookup("iid")
        if name.casefold() == "gvkey" and issue and ids_have_issues:
            keys += "-" + pd.Series(self.keys(issue)).str.zfill(2)
        rows = pd.DataFrame({"key": keys, "row": keys.index})
        return rows.merge(known, how="left", on="key")


def _at_period_ends(days: np.ndarray, date_format: str | None) -> np.ndarray:
    """Move a month or a year to its last day, since what a row says of it cannot be known before it is over."""
    if not date_format or not re.fullmatch(r"([^%]|%[YymbB])*%[YymbB][^%]*", date_format):
        return days
    return period_ends(days, "M" if re.search("%[mbB]", date_format) else "Y")


def _without_open_end(cell: str) -> str:
    word = normalize_date(cell)
    return "" if _OPEN_END.fullmatch(word) else word
