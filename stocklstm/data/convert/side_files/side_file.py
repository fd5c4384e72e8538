"""The rows of a side file, whole in memory. Their cells are read as the main file's are."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, CRSP_RETURN_NAMES, simple_name
from stocklstm.data.convert.conflicts import telling_apart
from stocklstm.data.convert.staging.cells import CRSP_MISSING_RETURNS, missing_words_of
from stocklstm.data.periods import period_ends
from stocklstm.data.read.dates import AmbiguousDate, parse_dates
from stocklstm.data.read.header import Header
from stocklstm.data.read.ids import ABSENT, matching_key
from stocklstm.data.read.numbers import Numbers, decimal_mark_in, expand_suffixes, parse_numbers, settled_decimal_mark
from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk
from stocklstm.data.read.times import in_timezone, shifted_dates_warning
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.errors import UserError

_COMPANY_AND_ISSUE = r"^(\d+)-\w+$"  # Compustat's gvkey and iid, such as 1690-01
# What databases write for "no end yet". Compustat's links have an E, and Excel counts 9999-12-31 as 2958465.
_OPEN_END = re.compile(
    r"(?i)[29]999\W?(12\W?31|01\W?01)\b.*|2262-04-11.*|(12\W31|31\W12|31\W?dec)\W?[29]999\b.*|2958465(\.\d*)?|present|current|\.?e"
)
_YEAR = re.compile(r"(19|20)\d\d")
_MISSING_IN_SERIES = (-99.99, -999)  # as in Kenneth French's files


@dataclass(frozen=True)
class SideFile:
    header: Header
    rows: RawChunk
    own: ReadingOptions  # the keys that were given for this file
    main: ReadingOptions  # the main file's, which serve where this one leaves a doubt
    rules: ReadingRules
    warnings: list[str]

    def stocks(self, names: list[str], ids: list[Any]) -> pd.DataFrame:
        """Match this file's rows to the main file's `ids`, by whichever of the columns `names` matches the most.

        Each match has the `row` here, its `key` (see `matching_key`), and its `stock`: a place in `ids`, or `ABSENT`.
        """
        stocks = pd.DataFrame({"key": [matching_key(stock) for stock in ids], "stock": range(len(ids))})
        # A row that names only a Compustat company holds for each of its issues.
        company_keys = stocks["key"].str.extract(_COMPANY_AND_ISSUE)[0]
        companies = stocks.assign(key=company_keys).dropna()
        known = pd.concat([stocks, companies])

        matches = [self._match(name, known, ids_have_issues=len(companies) > 0) for name in names]
        best = max(matches, key=lambda pairs: pairs["stock"].count())
        if not best["stock"].count():
            example = self.keys(names[0])[0]
            cause = f"none of its stocks, such as {example!r}, is in the data, which has {ids[0]!r}"
            raise UserError(f"{self.header.source}: {cause}. Give both files the same kind of id.")
        return best.fillna({"stock": ABSENT}).astype({"stock": np.int64})

    def keys(self, name: str) -> np.ndarray:
        """The `matching_key` of each cell of a column."""
        vocabulary = Vocabulary(normalize_id)
        codes = vocabulary.encode(self.rows, name)
        keys = [matching_key(word) for word in vocabulary.words]
        keys.append("")  # BLANK is -1, so it picks this
        return np.array(keys, object)[codes]

    def dates(self, name: str, may_be_blank: bool = False) -> np.ndarray:
        """Where a date may be blank, so may it be an open end, such as 9999-12-31. Both are NaT."""
        vocabulary = Vocabulary(_without_open_end if may_be_blank else normalize_date)
        codes = vocabulary.encode(self.rows, name)
        is_blank = codes == BLANK
        if is_blank.any() and not may_be_blank:
            place = self.rows.place(is_blank.argmax(), name)
            raise UserError(f"{place}: the date is blank. Fill it in or delete the row.")
        days = np.array([], "datetime64[D]")
        if vocabulary.words:
            days, date_format = self._parse_dates(vocabulary, name)
            days = self._at_period_ends(days, date_format)
            days = self._in_timezone(days, vocabulary.words, date_format)
        days = np.append(days, np.datetime64("NaT", "D"))  # BLANK is -1, so it picks this
        return days[codes]

    def parse(self, name: str, missing: frozenset[str] = MISSING_WORDS, is_series: bool = False) -> Numbers:
        """A column that may hold text as well as numbers. A series is a file by date alone, as French's are."""
        cells = self.rows.columns[name]
        is_volume = simple_name(name) in BASIC_NAMES["volume"].split()
        parsed = parse_numbers(
            expand_suffixes(cells) if is_volume else cells, self._decimal(name), missing | missing_words_of(name)
        )
        codes: list[float] = [*_MISSING_IN_SERIES] if is_series else []
        if simple_name(name) in CRSP_RETURN_NAMES and missing is MISSING_WORDS:  # delistings have their own rule
            codes += CRSP_MISSING_RETURNS
        # Parquet may hold a code in float32.
        is_code = np.isin(parsed.values.astype(np.float32), np.array(codes, np.float32))
        if self.rules.has(Fault.SIDE_CELLS_READ_APART):
            former = parse_numbers(cells, self._decimal_of_column(name), missing)
            differs = is_code.any() or not np.array_equal(former.values, parsed.values, equal_nan=True)
            if differs and self.rules.keeps(Fault.SIDE_CELLS_READ_APART, column=name, file=self.header.source):
                return former
        return Numbers(np.where(is_code, np.nan, parsed.values), parsed.text)

    def numbers(self, name: str, missing: frozenset[str] = MISSING_WORDS, is_series: bool = False) -> np.ndarray:
        """A column that must hold numbers. NaN where it is blank or infinite."""
        parsed = self.parse(name, missing, is_series)
        if parsed.text is not None:
            row = int(parsed.text.argmax())
            cell = self.rows.columns[name][row].as_py()[:60]
            raise UserError(f"{self.rows.place(row, name)}: {cell!r} is not a number. Mend or blank the cell.")
        return np.where(np.isinf(parsed.values), np.nan, parsed.values)

    def conflict(self, first: int, second: int, cause: str, used: list[str], id_option: str | None = None) -> UserError:
        """For two rows that cannot both hold. `used` are the columns whose values were wanted."""
        places = [self.rows.place(row, "") for row in (first, second)]
        return UserError(f"{places[1]}: {cause} as {places[0].line}. {telling_apart(places, used, id_option)}")

    def _parse_dates(self, vocabulary: Vocabulary, name: str) -> tuple[np.ndarray, str | None]:
        """The days, and the format that gave them."""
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
                self.warnings.append(
                    f"{self.header.source}: the dates in {name!r} can be read more than one way, and are read as the "
                    f"main file's are, {self.main.date_format}. To be sure, give this file its own date_format."
                )
            return days, self.main.date_format

    def _at_period_ends(self, days: np.ndarray, date_format: str | None) -> np.ndarray:
        """What a row says of a month or a year cannot be known before that is over."""
        if not date_format or not re.fullmatch(r"([^%]|%[YymbB])*%[YymbB][^%]*", date_format):
            return days
        if self.rules.keeps(Fault.MONTH_MEANS_ITS_FIRST_DAY, file=self.header.source):
            return days
        return period_ends(days, "M" if re.search("%[mbB]", date_format) else "Y")

    def _in_timezone(self, days: np.ndarray, words: list[str], date_format: str | None) -> np.ndarray:
        timezone = self.own.timezone or self.main.timezone
        if not timezone:
            warning = shifted_dates_warning(days, words, date_format, "its own key, as in timezone: Asia/Tokyo")
            self.warnings.extend([f"{self.header.source}: {warning}"] if warning else [])
            return days
        local_days = in_timezone(days, words, date_format, timezone)
        is_inherited = not self.own.timezone and (local_days != days).any()
        if is_inherited and self.rules.keeps(Fault.SIDE_FILE_IGNORES_TIMEZONE, file=self.header.source):
            return days
        return local_days

    def _decimal(self, name: str) -> str:
        """As its own column shows, or else the others, or else as the main file has it."""
        if not self.header.separator or self.own.decimal:
            return self.own.decimal or "."
        by_column = settled_decimal_mark(self.rows.small_chunks([name]))
        if by_column:
            return by_column
        by_file = settled_decimal_mark(self.rows.small_chunks(list(self.rows.columns)))
        return by_file or self.main.decimal or self._decimal_of_column(name)

    def _decimal_of_column(self, name: str) -> str:
        if not self.header.separator or self.own.decimal:
            return self.own.decimal or "."
        return decimal_mark_in(self.rows.small_chunks([name]))

    def _match(self, name: str, known: pd.DataFrame, ids_have_issues: bool) -> pd.DataFrame:
        keys = pd.Series(self.keys(name))
        issue = self.header.lookup("iid")
        if name.casefold() == "gvkey" and issue and ids_have_issues:
            keys += "-" + pd.Series(self.keys(issue)).str.zfill(2)
        rows = pd.DataFrame({"key": keys, "row": keys.index})
        return rows.merge(known, how="left", on="key")


def _without_open_end(cell: str) -> str:
    word = normalize_date(cell)
    return "" if _OPEN_END.fullmatch(word) else word
