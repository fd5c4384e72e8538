"""Read a small table that goes beside the prices, such as delistings or an index's members, whole into memory."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.chunks import read_chunks
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.header import Header, read_header
from stocklstm.data.read.numbers import Numbers, decimal_mark_in, parse_numbers
from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk, folded
from stocklstm.data.read.sources import find_sources
from stocklstm.data.read.text_header import is_blank_row, split_line
from stocklstm.data.read.unpacking import unpacked
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.errors import UserError

ABSENT = -1  # in place of a stock that the main file lacks
_MAY_BE_DATE = re.compile(r"(?i)(?!copyright).{0,10}\d")
_COMPANY_AND_ISSUE = r"^(\d+)-\w+$"  # Compustat's gvkey and iid, such as 1690-01
_ESCAPED_FORMULA = re.compile(r"^'\s*(?=[-=+@])")  # our own CSV puts an apostrophe before such a ticker
_SCIENTIFIC_INTEGER = re.compile(r"\d(\.\d+)?[eE]\+\d\d")  # R writes 100000 as 1e+05


@dataclass(frozen=True)
class SideFile:
    header: Header
    rows: RawChunk
    date_format: str | None  # the main file's, which serves if this one's dates are unclear

    @classmethod
    def read(cls, header: Header, names: list[str], date_format: str | None) -> "SideFile":
        """The named columns, without the rows in which all of them are blank."""
        issue = header.lookup("iid")  # `stocks` may need it
        if issue:
            names = [*names, issue]
        names = list(dict.fromkeys(names))

        chunks = list(read_chunks(header, names))
        if not any(len(chunk.rows) for chunk in chunks):
            raise UserError(f"{header.source}: the file has a header and no rows. Export it again.")
        columns = {name: pa.concat_arrays([chunk.columns[name] for chunk in chunks]) for name in names}
        row_numbers = np.concatenate([chunk.rows for chunk in chunks])

        is_filled = np.zeros(len(row_numbers), bool)
        for cells in columns.values():
            is_filled |= pc.not_equal(folded(cells), "").to_numpy(zero_copy_only=False)
        rows = RawChunk(header, columns, row_numbers, position=0)
        return cls(header, rows.take(np.flatnonzero(is_filled)), date_format)

    @classmethod
    def first_table(cls, header: Header, date: str) -> "SideFile":
        """The rows up to the first without a date. In Kenneth French's files, another table and a copyright follow.

        If the first column has no name, it is called `date`.
        """
        names = [header.cells[0] or date, *header.cells[1:]]
        rows = _leading_dated_rows(header, names.index(date))
        if not rows:
            raise UserError(f"{header.source}: no row follows its header. Download it again.")
        columns = {name: pa.array([cells[position] for cells in rows.values()]) for position, name in enumerate(names)}
        return cls(header, RawChunk(header, columns, np.array(list(rows)), position=0), date_format=None)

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
            example = self._keys(names[0])[0]
            cause = f"none of its stocks, such as {example!r}, is in the data, which has {ids[0]!r}"
            raise UserError(f"{self.header.source}: {cause}. Give both files the same kind of id.")
        return best.fillna({"stock": ABSENT}).astype({"stock": np.int64})

    def dates(self, name: str, may_be_blank: bool = False) -> np.ndarray:
        vocabulary = Vocabulary(normalize_date)
        codes = vocabulary.encode(self.rows, name)
        is_blank = codes == BLANK
        if is_blank.any() and not may_be_blank:
            place = self.rows.place(is_blank.argmax(), name)
            raise UserError(f"{place}: the date is blank. Fill it in or delete the row.")
        try:
            days = parse_dates(vocabulary.words, None, vocabulary.places)
        except UserError:
            if not self.date_format:
                raise
            days = parse_dates(vocabulary.words, self.date_format, vocabulary.places)
        days = np.append(days, np.datetime64("NaT", "D"))  # BLANK is -1, so it picks this
        return days[codes]

    def parse(self, name: str, missing: frozenset[str] = MISSING_WORDS) -> Numbers:
        """A column that may hold text as well as numbers."""
        decimal = "."
        if self.header.separator:
            decimal = decimal_mark_in(self.rows.small_chunks([name]))
        return parse_numbers(self.rows.columns[name], decimal, missing)

    def numbers(self, name: str, missing: frozenset[str] = MISSING_WORDS) -> np.ndarray:
        """A column that must hold numbers. NaN where it is blank or infinite."""
        parsed = self.parse(name, missing)
        if parsed.text is not None:
            row = int(parsed.text.argmax())
            cell = self.rows.columns[name][row].as_py()[:60]
            raise UserError(f"{self.rows.place(row, name)}: {cell!r} is not a number. Mend or blank the cell.")
        return np.where(np.isinf(parsed.values), np.nan, parsed.values)

    def _match(self, name: str, known: pd.DataFrame, ids_have_issues: bool) -> pd.DataFrame:
        keys = pd.Series(self._keys(name))
        issue = self.header.lookup("iid")
        if name.casefold() == "gvkey" and issue and ids_have_issues:
            keys += "-" + pd.Series(self._keys(issue)).str.zfill(2)
        rows = pd.DataFrame({"key": keys, "row": keys.index})
        return rows.merge(known, how="left", on="key")

    def _keys(self, name: str) -> np.ndarray:
        """The `matching_key` of each cell of a column."""
        vocabulary = Vocabulary(normalize_id)
        codes = vocabulary.encode(self.rows, name)
        keys = [matching_key(word) for word in vocabulary.words]
        keys.append("")  # BLANK is -1, so it picks this
        return np.array(keys, object)[codes]


@contextmanager
def side_header(
    path: str, option: str, encoding: str | None, is_known: Callable[[str], bool], least_names: int = 2
) -> Iterator[Header]:
    """The header of the one table at `path`. Read its rows inside the block, since they may be in a temporary copy."""
    with tempfile.TemporaryDirectory() as scratch:
        warnings: list[str] = []
        tables = []
        for source in find_sources(path, option).sources:
            tables += unpacked(source, Path(scratch), warnings)
        if len(tables) > 1:
            raise UserError(f"{path}: it holds {len(tables)} tables, and --{option} takes one. Give a single file.")
        for warning in warnings:
            console.warn(warning)
        yield read_header(tables[0], ReadingOptions(encoding=encoding), is_known, least_names)


def matching_key(stock: object) -> str:
    """One spelling for a stock in two files: 001690 and 1690 are the same, and so are BRK.B and brk-b."""
    key = _ESCAPED_FORMULA.sub("", str(stock))
    if _SCIENTIFIC_INTEGER.fullmatch(key):
        key = str(round(float(key)))
    key = key.casefold().replace(".", "-").replace("/", "-")
    return key.lstrip("0") or "0"


def _leading_dated_rows(header: Header, date_position: int) -> dict[int, list[str]]:
    """Each row's cells by its number, with blanks added to a row that is short."""
    rows = {}
    with header.open_rows() as (text, _):
        for number, line in enumerate(text):
            cells = split_line(line, str(header.separator))
            if is_blank_row(cells):
                continue
            cells += [""] * (len(header.cells) - len(cells))
            if not _MAY_BE_DATE.match(cells[date_position]):
                break
            rows[number] = cells
    return rows
