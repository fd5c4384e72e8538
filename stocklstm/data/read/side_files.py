"""Read a small table that goes beside the prices, such as delistings or an index's members, whole into memory."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.chunks import MISSING_WORDS, RawChunk, folded, read_chunks
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.header import Header, read_header
from stocklstm.data.read.numbers import find_decimal_mark, parse_numbers
from stocklstm.data.read.sources import find_sources
from stocklstm.data.read.unpacking import unpacked
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.errors import UserError


@dataclass(frozen=True)
class SideFile:
    header: Header
    rows: RawChunk
    date_format: str | None  # the main file's, which serves if this one's dates are unclear

    @classmethod
    def read(cls, header: Header, names: list[str], date_format: str | None) -> "SideFile":
        chunks = list(read_chunks(header, names))
        if not chunks:
            raise UserError(f"{header.source}: the file has a header and no rows. Export it again.")
        columns = {name: pa.concat_arrays([chunk.columns[name] for chunk in chunks]) for name in names}
        rows = RawChunk(header, columns, np.concatenate([chunk.rows for chunk in chunks]), 0)
        filled = np.any([pc.not_equal(folded(cells), "").to_numpy(False) for cells in columns.values()], axis=0)
        return cls(header, rows.take(np.flatnonzero(filled)), date_format)

    def ids(self, name: str) -> np.ndarray:
        """As `matching_key` spells them."""
        words = Vocabulary(normalize_id)
        codes = words.encode(self.rows, name)
        for row in np.flatnonzero(codes == BLANK):
            raise UserError(f"{self.rows.place(row, name)}: the id is blank. Fill it in or delete the row.")
        return np.array([*map(matching_key, words.words)], object)[codes]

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

    def numbers(self, name: str, missing: frozenset[str] = MISSING_WORDS) -> np.ndarray:
        parsed = parse_numbers(self.rows.columns[name], find_decimal_mark(self.header, [name]), missing)
        for row in np.flatnonzero(False if parsed.text is None else parsed.text):
            cell = self.rows.columns[name][row].as_py()[:60]
            raise UserError(f"{self.rows.place(row, name)}: {cell!r} is not a number. Mend or blank the cell.")
        return parsed.values


@contextmanager
def side_header(path: str, option: str, encoding: str | None, is_known: Callable[[str], bool]) -> Iterator[Header]:
    with tempfile.TemporaryDirectory() as scratch:
        warnings: list[str] = []
        sources = [part for each in find_sources(path, option)[0] for part in unpacked(each, Path(scratch), warnings)]
        if len(sources) > 1:
            raise UserError(f"{path}: it holds {len(sources)} tables, and --{option} takes one. Give a single file.")
        for warning in warnings:
            console.warn(warning)
        yield read_header(sources[0], ReadingOptions(encoding=encoding), is_known)


def matching_key(stock: object) -> str:
    """One spelling for a stock in two files: 001690 and 1690 are the same, and so are BRK.B and brk-b."""
    return str(stock).casefold().replace(".", "-").replace("/", "-").lstrip("0")
