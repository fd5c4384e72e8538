"""Read a small table that goes beside the prices, such as delistings or an index's members, whole into memory."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.chunks import MISSING_WORDS, RawChunk, folded, read_chunks
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.header import Header, read_header, split_line
from stocklstm.data.read.numbers import Numbers, decimal_mark_in, parse_numbers
from stocklstm.data.read.sources import find_sources
from stocklstm.data.read.unpacking import unpacked
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.errors import UserError

_DATED = re.compile(r"(?i)(?!copyright).{0,10}\d")
ABSENT = -1  # in place of a stock that the main file lacks


@dataclass(frozen=True)
class SideFile:
    header: Header
    rows: RawChunk
    date_format: str | None  # the main file's, which serves if this one's dates are unclear

    @classmethod
    def read(cls, header: Header, names: list[str], date_format: str | None) -> "SideFile":
        names = list(dict.fromkeys([*names, *filter(None, [header.lookup("iid")])]))
        chunks = list(read_chunks(header, names))
        if not sum(len(chunk.rows) for chunk in chunks):
            raise UserError(f"{header.source}: the file has a header and no rows. Export it again.")
        columns = {name: pa.concat_arrays([chunk.columns[name] for chunk in chunks]) for name in names}
        rows = RawChunk(header, columns, np.concatenate([chunk.rows for chunk in chunks]), 0)
        filled = np.any([pc.not_equal(folded(cells), "").to_numpy(False) for cells in columns.values()], axis=0)
        return cls(header, rows.take(np.flatnonzero(filled)), date_format)

    @classmethod
    def first_table(cls, header: Header, date: str) -> "SideFile":
        """In Kenneth French's files, an annual table and a copyright line follow the rows."""
        cells = [header.cells[0] or date, *header.cells[1:]]
        place = cells.index(date)
        with header.open_rows() as (text, _):
            lines = ((number, split_line(line, str(header.separator))) for number, line in enumerate(text))
            filled = ((number, row) for number, row in lines if "".join(row).strip())
            rows = dict(takewhile(lambda each: _DATED.match("".join(each[1][place : place + 1])), filled))
        if not rows:
            raise UserError(f"{header.source}: no row follows its header. Download it again.")
        columns = {
            name: pa.array([[*row, *[""] * len(cells)][i] for row in rows.values()]) for i, name in enumerate(cells)
        }
        return cls(header, RawChunk(header, columns, np.array([*rows]), 0), None)

    def stocks(self, names: list[str], ids: list[Any]) -> pd.DataFrame:
        """Pairs of a `row` here and a `stock`, its place in `ids`. Of `names`, the column that matches most is used."""
        ours = pd.DataFrame({"key": [*map(matching_key, ids)], "stock": range(len(ids))})
        companies = ours.assign(key=ours.key.str.extract(r"^(\d+)-\w+$")[0]).dropna()  # Compustat's gvkey without iid
        ours, pairs = pd.concat([ours, companies]), []
        for name in names:
            keys = pd.Series(self._keys(name))
            if name.casefold() == "gvkey" and len(companies) and (issue := self.header.lookup("iid")):
                keys += "-" + pd.Series(self._keys(issue)).str.zfill(2)
            pairs.append(pd.DataFrame({"key": keys, "row": keys.index}).merge(ours, "left", "key"))
        best = max(pairs, key=lambda each: each.stock.count())
        if not best.stock.count():
            cause = f"none of its stocks, such as {self._keys(names[0])[0]!r}, is in the data, which has {ids[0]!r}"
            raise UserError(f"{self.header.source}: {cause}. Give both files the same kind of id.")
        return best.fillna({"stock": ABSENT}).astype({"stock": np.int64})

    def _keys(self, name: str) -> np.ndarray:
        words = Vocabulary(normalize_id)
        codes = words.encode(self.rows, name)
        return np.array([*map(matching_key, words.words), ""], object)[codes]

    def dates(self, name: str, may_be_blank: bool = False) -> np.ndarray:
        words = Vocabulary(normalize_date)
        codes = words.encode(self.rows, name)
        for row in np.flatnonzero((codes == BLANK) & (not may_be_blank)):
            raise UserError(f"{self.rows.place(row, name)}: the date is blank. Fill it in or delete the row.")
        try:
            days = parse_dates(words.words, None, words.places)
        except UserError:
            if not self.date_format:
                raise
            days = parse_dates(words.words, self.date_format, words.places)
        return np.append(days, np.datetime64("NaT", "D"))[codes]

    def parse(self, name: str, missing: frozenset[str] = MISSING_WORDS) -> Numbers:
        decimal = decimal_mark_in(self.rows.small_chunks([name])) if self.header.separator else "."
        return parse_numbers(self.rows.columns[name], decimal, missing)

    def numbers(self, name: str, missing: frozenset[str] = MISSING_WORDS) -> np.ndarray:
        parsed = self.parse(name, missing)
        for row in np.flatnonzero(False if parsed.text is None else parsed.text):
            cell = self.rows.columns[name][row].as_py()[:60]
            raise UserError(f"{self.rows.place(row, name)}: {cell!r} is not a number. Mend or blank the cell.")
        return np.where(np.isinf(parsed.values), np.nan, parsed.values)


@contextmanager
def side_header(
    path: str, option: str, encoding: str | None, is_known: Callable[[str], bool], least_names: int = 2
) -> Iterator[Header]:
    with tempfile.TemporaryDirectory() as scratch:
        warnings: list[str] = []
        sources = [part for each in find_sources(path, option)[0] for part in unpacked(each, Path(scratch), warnings)]
        if len(sources) > 1:
            raise UserError(f"{path}: it holds {len(sources)} tables, and --{option} takes one. Give a single file.")
        for warning in warnings:
            console.warn(warning)
        yield read_header(sources[0], ReadingOptions(encoding=encoding), is_known, least_names)


def matching_key(stock: object) -> str:
    """One spelling for a stock in two files: 001690 and 1690 are the same, and so are BRK.B and brk-b."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+\d\d", str(stock)):  # R writes 100000 as 1e+05
        stock = round(float(str(stock)))
    return str(stock).casefold().replace(".", "-").replace("/", "-").lstrip("0") or "0"
