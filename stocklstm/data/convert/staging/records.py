"""Read every source once into records on disk, which come back in chunks of whole stocks."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.data.background import prefetch
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.roles import Roles
from stocklstm.data.convert.staging.cells import CellReader, WantedColumns
from stocklstm.data.convert.staging.classes import ClassColumn
from stocklstm.data.external_sort import ExternalSort
from stocklstm.data.read.chunks import read_chunks
from stocklstm.data.read.numbers import find_decimal_mark
from stocklstm.data.read.raw_chunk import RawChunk, folded
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.errors import UserError


@dataclass(frozen=True)
class Staged:
    """The rows of all sources, as records on disk.

    A record holds a code for each of its `stock`, `date` and `label`, the `file` and `row` that it came from, and its
    `values`. A code is a position in a `Vocabulary`, so codes are in order of first appearance.
    """

    roles: Roles
    columns: list[str]  # the names of a record's `values`
    needed_columns: int  # how many of them, from the first, are not optional
    text_columns: list[str]  # those of them that turned out to hold words
    stocks: Vocabulary
    dates: Vocabulary
    class_column: ClassColumn | None
    records: ExternalSort


def stage(job: Job, wanted: WantedColumns, class_column: ClassColumn | None = None) -> Staged:
    maker = _RecordMaker(wanted, class_column)
    records = ExternalSort(job.folder / "rows.tmp", "stock", lambda: stock_ranks(maker.stocks))
    names = [*wanted.keys, *wanted.values]
    if class_column:
        names.append(str(class_column.name))
    numeric = [name for name in wanted.needed_values if name not in wanted.flags]
    skipped: Counter[str] = Counter()

    with console.progress("Reading", sum(header.source.size for header in job.headers), "B") as bar:
        for file, header in enumerate(job.headers):
            decimal = job.options.decimal or find_decimal_mark(header, numeric)
            bytes_read = 0
            for chunk in prefetch(read_chunks(header, names)):
                bar.update(chunk.position - bytes_read)
                bytes_read = chunk.position
                chunk = without_empty_rows(chunk, skipped) if _has_text_keys(chunk, wanted.keys) else chunk
                records.add(maker.records(chunk, file, decimal))
    if not records.rows:
        raise UserError(f"{job.header.source}: the file has a header and no rows. Export it again.")

    job.counts["rows read"] += records.rows
    job.counts.update(skipped)
    text_columns = maker.cells.text_columns(decimal)
    return Staged(
        wanted.roles,
        wanted.values,
        len(wanted.needed_values),
        text_columns,
        maker.stocks,
        maker.dates,
        class_column,
        records,
    )


def stock_ranks(stocks: Vocabulary) -> np.ndarray:
    """Each stock's position in the table: numeric ids in numeric order, then the others alphabetically."""

    def sort_key(code: int) -> tuple[int, int, str]:
        word = stocks.words[code]
        return (0, len(word), word) if word.isdigit() else (1, 0, word.casefold())

    codes_in_order = sorted(range(len(stocks.words)), key=sort_key)
    return np.argsort(codes_in_order).astype(np.int32)


class _RecordMaker:
    def __init__(self, wanted: WantedColumns, class_column: ClassColumn | None) -> None:
        self.stocks = Vocabulary(normalize_id)
        self.dates = Vocabulary(normalize_date)
        self.cells = CellReader(wanted)
        self._roles = wanted.roles
        self._columns = wanted.values
        self._class_column = class_column
        self._record_type = np.dtype(
            [
                ("stock", np.int32),
                ("date", np.int32),
                ("label", np.int32),
                ("file", np.int32),
                ("row", np.int64),
                ("values", wanted.float_type, (len(self._columns),)),
            ]
        )

    def records(self, chunk: RawChunk, file: int, decimal: str) -> np.ndarray:
        records = np.zeros(len(chunk.rows), self._record_type)
        if not len(records):
            return records
        records["file"] = file
        records["row"] = chunk.rows
        if "id" in self._roles:
            records["stock"] = self._stock_codes(chunk)
        if "date" in self._roles:
            records["date"] = self._key_codes(chunk, "date", self.dates)
        if "id" not in self._roles:  # the file is one stock, which is named after it
            source = chunk.header.source
            records["stock"] = self.stocks.code(source.stem or "stock", str(source))
        if self._class_column:
            records["label"] = self._class_column.encode(chunk, decimal)
        with np.errstate(over="ignore"):  # what is too large for float32 becomes infinite, and is counted later
            columns = [self.cells.numbers(chunk, name, decimal) for name in self._columns]
            records["values"] = np.array(columns).T
        return records

    def _stock_codes(self, chunk: RawChunk) -> np.ndarray:
        """In Compustat a stock is a company and an issue, so the chunk's id column is replaced by the two joined."""
        if "issue" in self._roles:
            company = self._roles["id"]
            chunk.columns[company] = _company_with_issue(chunk.columns[company], chunk.columns[self._roles["issue"]])
        return self._key_codes(chunk, "id", self.stocks)

    def _key_codes(self, chunk: RawChunk, role: str, vocabulary: Vocabulary) -> np.ndarray:
        name = self._roles[role]
        codes = vocabulary.encode(chunk, name)
        blank = np.flatnonzero(codes == BLANK)
        if len(blank):
            raise UserError(f"{chunk.place(blank[0], name)}: the {role} is blank. Fill it in or delete the row.")
        return codes


def _has_text_keys(chunk: RawChunk, keys: list[str]) -> bool:
    return bool(keys) and pa.types.is_string(chunk.columns[keys[0]].type)


def without_empty_rows(chunk: RawChunk, counts: Counter[str]) -> RawChunk:
    """Drop empty rows, and the header where files that were glued together repeat it."""
    is_empty, is_header = _blank_and_name_cells(chunk, next(iter(chunk.columns)))
    if not is_empty.any() and not is_header.any():  # as in nearly every chunk, so the other columns are spared
        return chunk
    for name in chunk.columns:
        is_blank, is_name = _blank_and_name_cells(chunk, name)
        is_empty = is_empty & is_blank
        is_header = is_header & is_name
    counts["empty rows skipped"] += int(is_empty.sum())
    counts["repeated headers skipped"] += int(is_header.sum())
    return chunk.take(np.flatnonzero(~(is_empty | is_header)))


def _blank_and_name_cells(chunk: RawChunk, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Which cells of a column are blank, and which hold the column's own name."""
    cells = folded(chunk.columns[name])
    is_blank = pc.equal(cells, "").to_numpy(zero_copy_only=False)
    is_name = pc.equal(cells, name.lower()).to_numpy(zero_copy_only=False)
    return is_blank, is_name


def _company_with_issue(company: pa.Array, issue: pa.Array) -> pa.Array:
    """Compustat's 001690 and 01 as 001690-01, even after a spreadsheet has dropped the zeros."""
    return pc.binary_join_element_wise(_zero_padded(company, 6), _zero_padded(issue, 2).fill_null("00"), "-")


def _zero_padded(column: pa.Array, width: int) -> pa.Array:
    coded = column.dictionary_encode("encode")
    words = [normalize_id(cell).upper() for cell in folded(coded.dictionary).to_pylist()]
    padded = [word.zfill(width) if word else None for word in words]
    return pa.array(padded, pa.string()).take(coded.indices)
