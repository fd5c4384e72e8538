"""Turn columns of cells into numbers or classes, and tell a column of text from a column of numbers with a flaw."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.ingest.column_names import KEY_ROLES, LETTER_CODED_NAMES, Roles, simple_name
from stocklstm.ingest.own_formulas import OwnFormulas
from stocklstm.ingest.read.chunks import MISSING_WORDS, RawChunk, folded
from stocklstm.ingest.read.header import Place
from stocklstm.ingest.read.numbers import expand_suffixes, parse_number, parse_numbers
from stocklstm.ingest.read.vocabulary import Vocabulary
from stocklstm.ingest.table import NO_LABEL, ClassValue

# What counts as blank in a column in which CRSP writes a letter for a missing value.
LETTER_CODES = MISSING_WORDS.union(prefix + letter for letter in "abcdestpz" for prefix in ("", "."))
CRSP_MISSING_RETURNS = (-44, -55, -66, -77, -88, -99)
_SHOWN_CHARACTERS = 60

MAX_CLASSES = 100


@dataclass(frozen=True)
class WantedColumns:
    """Which columns a pipeline wants, and how they are to be read."""

    roles: Roles
    features: list[str]
    float_type: type[np.floating]
    other_labels: list[str] = field(default_factory=list)  # not trained on, so any mix of numbers and words will do
    numeric_labels: list[str] = field(default_factory=list)  # the label, if it is read as a number and not as a class
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # columns of words, as `flag_values` reads them
    may_be_text: set[str] = field(default_factory=set)  # if one holds mostly words, it is left out and not refused
    # These never stop a conversion: a word among numbers is a blank, and repeated rows may differ in them.
    optional: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # those of `optional` that are read as `_word_codes`

    def with_those_of(self, formulas: OwnFormulas) -> "WantedColumns":
        """Add the columns that the user's formulas need. A sector may be a word."""
        as_numbers = {*formulas.file_columns, *self.needed_values} - self.may_be_text
        sector = [name for name in filter(None, [formulas.sector_column]) if name not in as_numbers]
        return replace(
            self,
            features=[*self.features, *formulas.file_columns],
            may_be_text=self.may_be_text - {*formulas.file_columns},
            optional=[*self.optional, *sector],
            words=self.words + ([] if formulas.has_sic else sector),
        )

    @property
    def keys(self) -> list[str]:
        return [self.roles[role] for role in KEY_ROLES if role in self.roles]

    @cached_property
    def values(self) -> list[str]:
        """The columns that become numbers."""
        return list(dict.fromkeys([*self.needed_values, *self.optional]))

    @cached_property
    def needed_values(self) -> list[str]:
        by_role = [name for role, name in self.roles.items() if role not in KEY_ROLES]
        return list(dict.fromkeys([*self.features, *self.other_labels, *by_role, *self.flags, *self.numeric_labels]))


class CellReader:
    """A reader of numbers, which keeps count of each column's numbers and words from chunk to chunk."""

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self._may_hold_words = wanted.may_be_text | set(wanted.other_labels)
        self._numbers: Counter[str] = Counter()
        self._words: Counter[str] = Counter()
        self._first_word: dict[str, tuple[Place, str]] = {}

    def numbers(self, chunk: RawChunk, name: str, decimal: str) -> np.ndarray:
        """Return the column's cells as numbers, with NaN for blanks and for words where those are allowed."""
        if name in self._wanted.flags:
            return flag_values(chunk.columns[name], self._wanted.flags[name])
        if name in self._wanted.words:
            return _word_codes(chunk.columns[name])
        column = self._without_units(chunk.columns[name], name)
        parsed = parse_numbers(column, decimal, missing_words_of(name))
        if name not in self._wanted.needed_values:
            return parsed.values
        if name in self._may_hold_words:
            self._numbers[name] += len(column) - int(np.isnan(parsed.values).sum())
        if parsed.text is not None:
            row = int(parsed.text.argmax())
            word = column[row].as_py()[:_SHOWN_CHARACTERS]
            self._first_word.setdefault(name, (chunk.place(row, name), word))
            self._words[name] += int(parsed.text.sum())
            if name not in self._may_hold_words:
                raise self._not_a_number(name, decimal)
        return parsed.values

    def text_columns(self, decimal: str) -> list[str]:
        """Return the columns of mostly words, once all is read. A column of numbers with a few words is refused."""
        with_words = [name for name in self._wanted.values if self._words[name]]
        for name in with_words:
            if self._words[name] <= self._numbers[name] and name not in self._wanted.other_labels:
                raise self._not_a_number(name, decimal)
        return with_words

    def _without_units(self, column: pa.Array, name: str) -> pa.Array:
        """Respell a volume such as 1.5M, and drop the sign of a return in per cent, which stays in per cent."""
        if name == self._wanted.roles.get("volume"):
            column = expand_suffixes(column)
        if name == self._wanted.roles.get("ret_percent") and pa.types.is_string(column.type):
            column = pc.replace_substring(column, "%", "")
        return column

    def _not_a_number(self, name: str, decimal: str) -> UserError:
        place, word = self._first_word[name]
        fix = "Mend or blank the cell"
        if name in self._wanted.features:
            fix += f", or leave the column out with {console.command_line(f'--data.exclude+={name}')}"
        if re.search(r"\d[.,]\d\S*$", word):
            fix += f". The file's decimal mark was taken as {decimal!r}; --data.decimal sets it"
        return UserError(f"{place}: {word!r} is not a number. {fix}.")


def missing_words_of(name: str) -> frozenset[str]:
    return LETTER_CODES if simple_name(name) in LETTER_CODED_NAMES else MISSING_WORDS


def _word_codes(column: pa.Array) -> np.ndarray:
    """Return a number for each word, which is the same in every chunk. NaN for a blank."""
    coded = folded(column).dictionary_encode()
    codes = [np.nan if word in MISSING_WORDS else zlib.crc32(word.encode()) for word in coded.dictionary.to_pylist()]
    return np.array(codes, np.float64)[coded.indices.to_numpy()]


def flag_values(column: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Return each cell's place among `words`, from 1, or 0 if it is none of them."""
    places = pc.index_in(folded(column), pa.array([word.lower() for word in words]))
    return places.fill_null(-1).to_numpy() + 1


class ClassColumn:
    """A label column of classes.

    Each distinct label gets a code, in the order in which they come. The classes are known only at the end.
    """

    def __init__(self, name: str | None, declared: list[ClassValue] | None, is_only_scored: bool) -> None:
        self.name = name  # None if a file that is only scored lacks the column
        self._declared = declared  # `data.classes`
        self._is_only_scored = is_only_scored
        self._decimal = "."  # of the file that is being read
        self._labels = Vocabulary(lambda cell: _normalize_label(cell, self._decimal, declared or ()))

    def encode(self, chunk: RawChunk, decimal: str) -> np.ndarray:
        assert self.name
        self._decimal = decimal
        known = len(self._labels.words)
        codes = self._labels.encode(chunk, self.name, limit=MAX_CLASSES)
        if len(self._labels.words) > known:
            self.find_classes()  # so that a bad label is refused now, and not after the whole file
        return codes

    def spelling(self, code: int) -> str:
        return self._labels.words[code] if code >= 0 else "blank"

    def find_classes(self) -> tuple[list[ClassValue], np.ndarray]:
        """Return the classes from lowest to highest, and the class of each code.

        A blank's code, -1, maps to NO_LABEL.
        """
        classes = self._whole_numbers() if self._declared is None else list(self._declared)
        spellings = [_normalize_label(str(value), declared=classes).casefold() for value in classes]
        are_distinct = len(set(spellings)) == len(classes)
        if self._declared is not None and not (are_distinct and 2 <= len(classes) <= MAX_CLASSES):
            raise UserError(f"--data.classes is {self._declared}. List from 2 to {MAX_CLASSES} different values.")

        class_of_code = []
        for word, place in zip(self._labels.words, self._labels.places, strict=True):
            if word.casefold() not in spellings:
                # A checkpoint's classes cannot change.
                way_out = "remove the column to only predict" if self._is_only_scored else "add it to --data.classes"
                fix = f"Mend it, or {way_out}."
                raise UserError(f"{place}: the label {word!r} is none of {classes}. {fix}")
            class_of_code.append(spellings.index(word.casefold()))
        return classes, np.array([*class_of_code, NO_LABEL], np.int8)

    def _whole_numbers(self) -> list[ClassValue]:
        """Return the labels as sorted whole numbers. Any others need `data.classes` to give their order."""
        for word, place in zip(self._labels.words, self._labels.places, strict=True):
            _require_whole_number(word, place)
        if len(self._labels.words) > MAX_CLASSES:
            cause = f"more than {MAX_CLASSES} different labels, so they are not classes"
            raise UserError(f"{self._labels.places[-1]}: {cause}. Name a column of classes with --data.label.")
        return sorted(int(word) for word in self._labels.words)


def _normalize_label(cell: str, decimal: str = ".", declared: Sequence[ClassValue] = ()) -> str:
    """Return one spelling for 1, 1.0 and "1,0", and "" for a blank. A declared word, such as `none`, is no blank."""
    word = cell.strip()
    if word.casefold() in MISSING_WORDS:
        is_declared = word.casefold() in [str(value).casefold() for value in declared]
        return word if is_declared else ""
    number = parse_number(word, decimal)
    if number is None:
        return word
    if math.isnan(number):
        return ""
    return str(int(number) if number.is_integer() else number)


def _require_whole_number(word: str, place: object) -> None:
    number = parse_number(word)
    if number is None:
        fix = "Mend it or, if the labels are words, list them from lowest to highest: --data.classes=[down,flat,up]"
        raise UserError(f"{place}: the label {word!r} is not a number. {fix}")
    if not number.is_integer():
        fix = "To predict it, set --data.target to return or rank; or name a column of classes with --data.label."
        raise UserError(f"{place}: the label {word} is not a class; it looks like a raw return. {fix}")
