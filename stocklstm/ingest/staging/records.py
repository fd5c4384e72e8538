"""Read every source once into records on disk, which come back in chunks of whole stocks."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.threads import prefetch
from stocklstm.ingest.column_names import header_codes
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.external_sort import ExternalSort
from stocklstm.ingest.read.chunks import RawChunk, folded, read_chunks
from stocklstm.ingest.read.numbers import find_decimal_mark
from stocklstm.ingest.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.ingest.staging.cells import CellReader, ClassColumn, WantedColumns
from stocklstm.ingest.staging.namesakes import find_namesakes


class Staged:
    """The rows of all of a job's sources, as records on disk. Making it reads the files.

    A record holds a code for each of its `stock`, `date` and `label`, the `file` and `row` that it came from, and the
    wanted `values`. A code is a position in a `Vocabulary`, so codes are in order of first appearance.
    """

    def __init__(self, job: Job, wanted: WantedColumns, class_column: ClassColumn | None = None) -> None:
        self.wanted = wanted
        self.class_column = class_column
        self.stocks = Vocabulary(normalize_id)
        self._spellings = Vocabulary(normalize_id, ignores_case=False)
        self._stock_of_spelling = np.empty(0, np.int32)
        self.dates = Vocabulary(normalize_date)
        self.records = ExternalSort(job.folder / "rows.tmp", "stock", partial(stock_ranks, self.stocks))
        self._cells = CellReader(wanted)
        self._record_type = np.dtype(
            [
                ("stock", np.int32),
                ("spelling", np.int32),
                ("date", np.int32),
                ("label", np.int32),
                ("file", np.int32),
                ("row", np.int64),
                ("values", wanted.float_type, (len(wanted.values),)),
            ]
        )
        decimal = self._read_sources(job)
        self.text_columns = self._cells.text_columns(decimal)  # those of the values that turned out to hold words
        if "date" in wanted.roles and len(self._spellings.words) > len(self.stocks.words):
            self._part_namesakes(job)

    def _read_sources(self, job: Job) -> str:
        """Add every row to `records`, and return the last file's decimal mark."""
        wanted = self.wanted
        names = [*wanted.keys, *wanted.values]
        if self.class_column:
            names.append(str(self.class_column.name))
        numeric = [name for name in wanted.needed_values if name not in wanted.flags]
        skipped: Counter[str] = Counter()
        row_filter = _RowFilter(job)
        names = list(dict.fromkeys([*names, *row_filter.columns]))

        with console.progress("Reading", sum(header.source.size for header in job.headers), "B") as bar:
            for file, header in enumerate(job.headers):
                decimal = job.options.decimal or find_decimal_mark(header, numeric)
                bytes_read = 0
                for chunk in prefetch(read_chunks(header, names)):
                    bar.update(chunk.position - bytes_read)
                    bytes_read = chunk.position
                    chunk = without_empty_rows(chunk, skipped) if _has_text_keys(chunk, wanted.keys) else chunk
                    self.records.add(self._records(row_filter.kept(chunk, skipped), file, decimal))
        row_filter.check()
        if not self.records.rows:
            raise UserError(f"{job.header.source}: the file has a header and no rows. Export it again.")

        job.counts["rows read"] += self.records.rows
        job.counts.update(skipped)
        return decimal

    def _records(self, chunk: RawChunk, file: int, decimal: str) -> np.ndarray:
        records = np.zeros(len(chunk.rows), self._record_type)
        if not len(records):
            return records
        records["file"] = file
        records["row"] = chunk.rows
        if "id" in self.wanted.roles:
            records["spelling"] = self._spelling_codes(chunk)
        if "date" in self.wanted.roles:
            records["date"] = self._key_codes(chunk, "date", self.dates)
        if "id" not in self.wanted.roles:  # the file is one stock, which is named after it
            source = chunk.header.source
            records["spelling"] = self._spellings.code(source.stem or "stock", str(source))
        records["stock"] = self._stocks_of(records["spelling"])
        if self.class_column:
            records["label"] = self.class_column.encode(chunk, decimal)
        with np.errstate(over="ignore"):  # what is too large for float32 becomes infinite, and is counted later
            columns = [self._cells.numbers(chunk, name, decimal) for name in self.wanted.values]
            records["values"] = np.array(columns).T
        return records

    def _stocks_of(self, spellings: np.ndarray) -> np.ndarray:
        """Return each spelling's stock. Until all is read, those that differ only by case are one."""
        words, places = self._spellings.words, self._spellings.places
        new = [self.stocks.code(words[code], places[code]) for code in range(len(self._stock_of_spelling), len(words))]
        self._stock_of_spelling = np.append(self._stock_of_spelling, np.array(new, np.int32))
        return self._stock_of_spelling[spellings]

    def _part_namesakes(self, job: Job) -> None:
        """Give a code of its own to each stock whose ticker differs from another's only by case, and sort again."""
        found = [spellings for records in self.records.chunks() for spellings in find_namesakes(records)]
        if not found:
            return
        for spellings in found:
            word, place = self._spellings.words[spellings[0]], self._spellings.places[spellings[0]]
            self._stock_of_spelling[spellings] = self.stocks.add(word, place)
        merged = self.records
        self.records = ExternalSort(job.folder / "parted_rows.tmp", "stock", partial(stock_ranks, self.stocks))
        for records in merged.chunks():
            records["stock"] = self._stock_of_spelling[records["spelling"]]
            self.records.add(records)
        job.counts["stocks whose ticker differs from another's only by case"] += len(found)

    def _spelling_codes(self, chunk: RawChunk) -> np.ndarray:
        """Return each row's stock, as it is spelled. Compustat's company and issue are joined in the id column."""
        if "issue" in self.wanted.roles:
            company = self.wanted.roles["id"]
            chunk.columns[company] = _company_with_issue(
                chunk.columns[company], chunk.columns[self.wanted.roles["issue"]]
            )
        return self._key_codes(chunk, "id", self._spellings)

    def _key_codes(self, chunk: RawChunk, role: str, vocabulary: Vocabulary) -> np.ndarray:
        name = self.wanted.roles[role]
        codes = vocabulary.encode(chunk, name)
        blank = np.flatnonzero(codes == BLANK)
        if len(blank):
            raise UserError(f"{chunk.place(blank[0], name)}: the {role} is blank. Fill it in or delete the row.")
        return codes


class _RowFilter:
    """`data.keep`: the rows that have one of the listed values in each of its columns."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._wanted = {job.header.require(name, "keep"): words for name, words in job.options.kept_values.items()}
        self._found: dict[str, set[str]] = {name: set() for name in self._wanted}
        self._rows = 0
        self.columns = list(self._wanted)

    def kept(self, chunk: RawChunk, counts: Counter[str]) -> RawChunk:
        if not self._wanted:
            return chunk
        passes = np.ones(len(chunk.rows), bool)
        for name, words in self._wanted.items():
            coded = folded(chunk.columns[name]).dictionary_encode()
            cells = [_as_value(cell) for cell in coded.dictionary.to_pylist()]
            self._found[name].update(cells)
            passes &= np.isin(cells, [_as_value(word) for word in words])[coded.indices.to_numpy()]
        counts["rows that data.keep leaves out"] += int((~passes).sum())
        self._rows += int(passes.sum())
        return chunk.take(np.flatnonzero(passes))

    def check(self) -> None:
        """Refuse a filter that has left no row, tell of each value that none has, and doubt today's codes."""
        for name, words in self._wanted.items():
            missing = [word for word in words if _as_value(word) not in self._found[name]]
            if missing:
                cause = (
                    f"no row's {name!r} is {' or '.join(missing)}. It has: {', '.join(sorted(self._found[name])[:20])}"
                )
                if missing == words:
                    raise UserError(f"{self._job.name}: {cause}. Check --data.keep.")
                self._job.warnings.append(f"data.keep: {cause}.")
        if self._wanted and not self._rows:
            raise UserError(f"{self._job.name}: no row has all that --data.keep asks for. Loosen it.")
        todays = [name for name in header_codes(self._job.header) if name in self._wanted]
        if todays:
            finding = f"data.keep chooses past rows by today's value of {', '.join(todays)}, so it knows later changes."
            fix = "Choose them by each date's own value, such as EXCHCD, SHRCD or SICCD, or keep them all."
            self._job.doubts.append(Doubt("todays_codes", finding, fix))


def _as_value(cell: str) -> str:
    """Return one spelling for EQ and eq, and for 1, 01 and 1.0."""
    word = normalize_id(cell).upper()
    return str(int(word)) if word.isdecimal() else word


def stock_ranks(stocks: Vocabulary) -> np.ndarray:
    """Return each stock's position in the table: numeric ids in numeric order, then the others alphabetically."""

    def sort_key(code: int) -> tuple[int, int, str, str]:
        word = stocks.words[code]
        return (0, len(word), word, word) if word.isdigit() else (1, 0, word.casefold(), word)

    codes_in_order = sorted(range(len(stocks.words)), key=sort_key)
    return np.argsort(codes_in_order).astype(np.int32)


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
    """Return which cells of a column are blank, and which hold the column's own name."""
    cells = folded(chunk.columns[name])
    is_blank = pc.equal(cells, "").to_numpy(zero_copy_only=False)
    is_name = pc.equal(cells, name.lower()).to_numpy(zero_copy_only=False)
    return is_blank, is_name


def _company_with_issue(company: pa.Array, issue: pa.Array) -> pa.Array:
    """Join Compustat's 001690 and 01 as 001690-01, even after a spreadsheet has dropped the zeros."""
    return pc.binary_join_element_wise(_zero_padded(company, 6), _zero_padded(issue, 2).fill_null("00"), "-")


def _zero_padded(column: pa.Array, width: int) -> pa.Array:
    coded = column.dictionary_encode("encode")
    words = [normalize_id(cell).upper() for cell in folded(coded.dictionary).to_pylist()]
    padded = [word.zfill(width) if word else None for word in words]
    return pa.array(padded, pa.string()).take(coded.indices)
