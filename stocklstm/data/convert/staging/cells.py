"""Turn columns of cells into numbers, and tell a column of text from a column of numbers with a flaw."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm import console
from stocklstm.data.convert.column_names import LETTER_CODED_NAMES, simple_name
from stocklstm.data.convert.roles import KEY_ROLES, Roles
from stocklstm.data.read.header import Place
from stocklstm.data.read.numbers import expand_suffixes, parse_numbers
from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk, folded
from stocklstm.errors import UserError

# What counts as blank in a column in which CRSP writes a letter for a missing value.
LETTER_CODES = MISSING_WORDS.union(prefix + letter for letter in "abcdestpz" for prefix in ("", "."))
CRSP_MISSING_RETURNS = (-44, -55, -66, -77, -88, -99)
_SHOWN_CHARACTERS = 60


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
    words: list[str] = field(default_factory=list)  # those of `optional` that are read as `word_codes`

    @property
    def keys(self) -> list[str]:
        return [self.roles[role] for role in KEY_ROLES if role in self.roles]

    @property
    def values(self) -> list[str]:
        """The columns that become numbers."""
        return list(dict.fromkeys([*self.needed_values, *self.optional]))

    @cached_property
    def needed_values(self) -> list[str]:
        by_role = [name for role, name in self.roles.items() if role not in KEY_ROLES]
        return list(dict.fromkeys([*self.features, *self.other_labels, *by_role, *self.flags, *self.numeric_labels]))


def missing_words_of(name: str) -> frozenset[str]:
    return LETTER_CODES if simple_name(name) in LETTER_CODED_NAMES else MISSING_WORDS


def word_codes(column: pa.Array) -> np.ndarray:
    """A number for each word, which is the same in every chunk. NaN for a blank."""
    coded = folded(column).dictionary_encode()
    codes = [np.nan if word in MISSING_WORDS else zlib.crc32(word.encode()) for word in coded.dictionary.to_pylist()]
    return np.array(codes, np.float64)[coded.indices.to_numpy()]


def flag_values(column: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Each cell's place among `words`, from 1, or 0 if it is none of them."""
    places = pc.index_in(folded(column), pa.array([word.lower() for word in words]))
    return places.fill_null(-1).to_numpy() + 1


class CellReader:
    """Reads chunk after chunk, and keeps count of each column's numbers and words."""

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self._may_hold_words = wanted.may_be_text | set(wanted.other_labels)
        self._numbers: Counter[str] = Counter()
        self._words: Counter[str] = Counter()
        self._first_word: dict[str, tuple[Place, str]] = {}

    def numbers(self, chunk: RawChunk, name: str, decimal: str) -> np.ndarray:
        """The column's cells as numbers, with NaN for blanks and for words where those are allowed."""
        if name in self._wanted.flags:
            return flag_values(chunk.columns[name], self._wanted.flags[name])
        if name in self._wanted.words:
            return word_codes(chunk.columns[name])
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
        """Those that hold mostly words, once all is read. A column of numbers with a few words in it is an error."""
        with_words = [name for name in self._wanted.values if self._words[name]]
        for name in with_words:
            if self._words[name] <= self._numbers[name] and name not in self._wanted.other_labels:
                raise self._not_a_number(name, decimal)
        return with_words

    def _without_units(self, column: pa.Array, name: str) -> pa.Array:
        """A volume may be written as 1.5M. A return in per cent stays in per cent, with or without the sign."""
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
