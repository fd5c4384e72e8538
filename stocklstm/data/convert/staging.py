"""Read every source once into typed records on disk, and give them back in chunks of whole stocks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.background import prefetch
from stocklstm.data.convert.classes import MAX_CLASSES, find_classes, normalize_label
from stocklstm.data.convert.schema import KEY_ROLES, Schema, simple_name
from stocklstm.data.external_sort import ExternalSort
from stocklstm.data.read.chunks import MISSING_WORDS, RawChunk, folded, read_chunks
from stocklstm.data.read.header import Header, Place
from stocklstm.data.read.numbers import expand_suffixes, find_decimal_mark, parse_numbers
from stocklstm.data.read.vocabulary import BLANK, Vocabulary, normalize_date, normalize_id
from stocklstm.data.table import FEATURE_FILE
from stocklstm.errors import UserError

CRSP_RETURNS = ("ret", "retx", "dlret", "dlretx", "dlyret", "dlyretx")
# CRSP writes a letter for a missing value in these columns.
LETTER_CODES = MISSING_WORDS.union(prefix + letter for letter in "abcdestpz" for prefix in ("", "."))
_LETTER_COLUMNS = {*CRSP_RETURNS, "mthret", "mthretx", "delret", "siccd", "hsiccd"}


@dataclass
class _TextTally:
    numbers: int = 0
    words: int = 0
    first: tuple[Place, str] | None = None  # the first cell that is not a number, and where it is


class Staging:
    """The rows of all sources, with ids, dates and labels as codes and every other column as numbers."""

    def __init__(self, schema: Schema, options: ReadingOptions, folder: Path) -> None:
        self.schema, self._options = schema, options
        self._decimal = "."
        self.stocks = Vocabulary(normalize_id)
        self.dates = Vocabulary(normalize_date)
        self.labels = Vocabulary(lambda cell: normalize_label(cell, self._decimal, options.classes or ()))
        self.counts: Counter[str] = Counter()
        label = schema.label if schema.kind == FEATURE_FILE else None
        self._label, numeric_label = (label, []) if options.target == "classes" or not label else (None, [label])
        self._keys = [schema.roles[role] for role in KEY_ROLES if role in schema.roles]
        by_role = [name for role, name in schema.roles.items() if role not in KEY_ROLES]
        self.columns = list(
            dict.fromkeys([*schema.own_features, *schema.other_labels, *by_role, *schema.flags, *numeric_label])
        )
        self._tallies = {name: _TextTally() for name in self.columns}
        # A feature file's columns may turn out to be text. Prices need float64, or returns would lose digits.
        named = {*(options.extra_features or ()), schema.roles.get("forward_return"), *numeric_label}
        self._may_be_text = {name for name in self.columns if schema.guessed and name not in named}
        self._may_be_text |= set(schema.other_labels)
        values = ("values", "f4" if schema.kind == FEATURE_FILE else "f8", (len(self.columns),))
        self._dtype = np.dtype([*((name, "i4") for name in ("stock", "date", "label", "file")), ("row", "i8"), values])
        self._sort = ExternalSort(folder / "rows.tmp", "stock", self.stock_ranks)

    @property
    def rows(self) -> int:
        return self._sort.rows

    def read(self, headers: list[Header]) -> None:
        names = [*self._keys, *self.columns, *([self._label] if self._label else [])]
        numeric = [name for name in self.columns if name not in self.schema.flags]
        with console.progress("Reading", sum(header.source.size for header in headers), "B") as bar:
            for file, header in enumerate(headers):
                self._decimal = self._options.decimal or find_decimal_mark(header, numeric)
                done = 0
                for chunk in prefetch(read_chunks(header, names)):
                    bar.update(chunk.position - done)
                    done = chunk.position
                    self._sort.add(self._records(self._without_empty_rows(chunk), file))
        if not self.rows:
            raise UserError(f"{headers[0].source}: the file has a header and no rows. Export it again.")

    def text_columns(self) -> list[str]:
        """The columns that hold mostly words. A column of numbers with a few words in it is an error."""
        for name, tally in self._tallies.items():
            if 0 < tally.words <= tally.numbers and name not in self.schema.other_labels:
                raise self._not_a_number(name)
        return [name for name, tally in self._tallies.items() if tally.words]

    def stock_ranks(self) -> np.ndarray:
        """Each stock's position in the table: numeric ids in numeric order, then the others alphabetically."""
        keys = [(0, len(word), word) if word.isdigit() else (1, 0, word.casefold()) for word in self.stocks.words]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__)).astype(np.int32)

    def chunks(self) -> Iterator[np.ndarray]:
        return self._sort.chunks()

    def _without_empty_rows(self, chunk: RawChunk) -> RawChunk:
        """Drop empty rows, and the header where joined files repeat it."""
        if not self._keys or not pa.types.is_string(chunk.columns[self._keys[0]].type):
            return chunk
        key = folded(chunk.columns[self._keys[0]])
        empty = pc.equal(key, "").to_numpy(zero_copy_only=False)
        repeated = pc.equal(key, self._keys[0].lower()).to_numpy(zero_copy_only=False)
        if not empty.any() and not repeated.any():
            return chunk
        for name, column in chunk.columns.items():
            empty = empty & pc.equal(folded(column), "").to_numpy(zero_copy_only=False)
            repeated = repeated & pc.equal(folded(column), name.lower()).to_numpy(zero_copy_only=False)
        self.counts["empty rows skipped"] += int(empty.sum())
        self.counts["repeated headers skipped"] += int(repeated.sum())
        return chunk.take(np.flatnonzero(~(empty | repeated)))

    def _records(self, chunk: RawChunk, file: int) -> np.ndarray:
        records = np.zeros(len(chunk.rows), self._dtype)
        if not len(records):
            return records
        records["file"], records["row"] = file, chunk.rows
        if issue := self.schema.roles.get("issue"):
            chunk.columns[self._keys[0]] = join_issue(chunk.columns[self._keys[0]], chunk.columns[issue])
        for role, field, vocabulary in (("id", "stock", self.stocks), ("date", "date", self.dates)):
            if name := self.schema.roles.get(role):
                records[field] = vocabulary.encode(chunk, name)
                if len(blank := np.flatnonzero(records[field] == BLANK)):
                    fix = "Fill it in or delete the row."
                    raise UserError(f"{chunk.place(blank[0], name)}: the {role} is blank. {fix}")
        if "id" not in self.schema.roles:
            records["stock"] = self.stocks.code(chunk.header.source.stem or "stock", str(chunk.header.source))
        if self._label:
            known = len(self.labels.words)
            records["label"] = self.labels.encode(chunk, self._label, limit=MAX_CLASSES)
            if len(self.labels.words) > known:
                find_classes(self.labels, self._options.classes)  # fail now, not after the whole file
        with np.errstate(over="ignore"):  # past float32 becomes inf, which is counted later
            records["values"] = np.array([self._numbers(chunk, name) for name in self.columns], ndmin=2).T
        return records

    def _numbers(self, chunk: RawChunk, name: str) -> np.ndarray:
        column = chunk.columns[name]
        if words := self.schema.flags.get(name):
            return flag_values(column, words)
        if self.schema.kind != FEATURE_FILE and name == self.schema.roles.get("volume"):
            column = expand_suffixes(column)
        if name == self.schema.roles.get("ret_percent") and pa.types.is_string(column.type):
            column = pc.replace_substring(column, "%", "")
        missing = LETTER_CODES if simple_name(name) in _LETTER_COLUMNS else MISSING_WORDS
        parsed = parse_numbers(column, self._decimal, missing)
        tally = self._tallies[name]
        if name in self._may_be_text:
            tally.numbers += len(column) - int(np.isnan(parsed.values).sum())
        if parsed.text is not None:
            row = int(parsed.text.argmax())
            tally.first = tally.first or (chunk.place(row, name), column[row].as_py()[:60])
            tally.words += int(parsed.text.sum())
            if name not in self._may_be_text:
                raise self._not_a_number(name)
        return parsed.values

    def _not_a_number(self, name: str) -> UserError:
        place, word = self._tallies[name].first or ("", "")
        fix = "Mend or blank the cell"
        if name in self.schema.own_features:
            fix += f", or leave the column out with {console.command_line(f'--data.exclude+={name}')}"
        if re.search(r"\d[.,]\d\S*$", word):
            fix += f". The file's decimal mark was taken as {self._decimal!r}; --data.decimal sets it"
        return UserError(f"{place}: {word!r} is not a number. {fix}.")


def flag_values(column: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return pc.index_in(folded(column), pa.array([word.lower() for word in words])).fill_null(-1).to_numpy() + 1


def join_issue(company: pa.Array, issue: pa.Array) -> pa.Array:
    """Compustat's 001690 and 01 as 001690-01, even after a spreadsheet has dropped the zeros."""
    parts = []
    for column, width in ((company, 6), (issue, 2)):
        coded = column.dictionary_encode("encode")
        cells = [normalize_id(cell).upper() for cell in folded(coded.dictionary).to_pylist()]
        parts.append(pa.array([cell.zfill(width) if cell else None for cell in cells], pa.string()).take(coded.indices))
    return pc.binary_join_element_wise(parts[0], parts[1].fill_null("00"), "-")
