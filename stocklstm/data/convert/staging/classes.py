"""Read a label column that holds classes, and put those in order."""

import math
from collections.abc import Sequence

import numpy as np

from stocklstm.data.read.numbers import parse_number
from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk
from stocklstm.data.read.vocabulary import Vocabulary
from stocklstm.data.table import NO_LABEL, ClassValue
from stocklstm.errors import UserError

MAX_CLASSES = 100


class ClassColumn:
    """Gives each distinct label a code, in the order in which they come. The classes are known only at the end."""

    def __init__(self, name: str | None, declared: list[ClassValue] | None, is_only_scored: bool) -> None:
        """`declared` is `data.classes`. A file that is only scored may lack the column, and then `name` is None."""
        self.name = name
        self._declared = declared
        self._is_only_scored = is_only_scored
        self._decimal = "."  # of the file that is being read
        self._labels = Vocabulary(lambda cell: normalize_label(cell, self._decimal, declared or ()))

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
        """The classes from lowest to highest, and the class of each code. A blank's code, -1, maps to NO_LABEL."""
        classes = self._whole_numbers() if self._declared is None else list(self._declared)
        spellings = [normalize_label(str(value), declared=classes).casefold() for value in classes]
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
        """Only whole numbers have an order that needs no `data.classes`."""
        for word, place in zip(self._labels.words, self._labels.places, strict=True):
            _require_whole_number(word, place)
        if len(self._labels.words) > MAX_CLASSES:
            cause = f"more than {MAX_CLASSES} different labels, so they are not classes"
            raise UserError(f"{self._labels.places[-1]}: {cause}. Name a column of classes with --data.label.")
        return sorted(int(word) for word in self._labels.words)


def normalize_label(cell: str, decimal: str = ".", declared: Sequence[ClassValue] = ()) -> str:
    """One spelling for 1, 1.0 and "1,0", and "" for a blank. A word such as `none` is no blank if it is declared."""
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
