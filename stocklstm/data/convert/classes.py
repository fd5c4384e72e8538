"""Map the values of a label column to classes."""

import math
from collections.abc import Sequence

import numpy as np

from stocklstm.data.read.chunks import MISSING_WORDS
from stocklstm.data.read.numbers import parse_number
from stocklstm.data.read.vocabulary import Vocabulary
from stocklstm.data.table import NO_LABEL, ClassValue
from stocklstm.errors import UserError

MAX_CLASSES = 100


def normalize_label(cell: str, decimal: str = ".", declared: Sequence[ClassValue] = ()) -> str:
    """One spelling for 1, 1.0 and "1,0"; "" for a blank."""
    word = cell.strip()
    if word.casefold() in MISSING_WORDS:
        return word if word.casefold() in [str(value).casefold() for value in declared] else ""
    number = parse_number(word, decimal)
    return word if number is None else "" if math.isnan(number) else str(_as_class(number))


def find_classes(labels: Vocabulary, declared: list[ClassValue] | None) -> tuple[list[ClassValue], np.ndarray]:
    """The classes from lowest to highest, and the class of each code. A blank's code, -1, maps to NO_LABEL."""
    for word, place in zip(labels.words, labels.places, strict=True):
        number = parse_number(word)
        if declared is None and number is None:
            fix = "Mend it or, if the labels are words, list them from lowest to highest: --data.classes=[down,flat,up]"
            raise UserError(f"{place}: the label {word!r} is not a number. {fix}")
        if declared is None and number is not None and not number.is_integer():
            fix = "To predict it, set --data.target to return or rank; or name a column of classes with --data.label."
            raise UserError(f"{place}: the label {word} is not a class; it looks like a raw return. {fix}")
    if len(labels.words) > MAX_CLASSES and declared is None:
        cause = f"more than {MAX_CLASSES} different labels, so they are not classes"
        raise UserError(f"{labels.places[-1]}: {cause}. Name a column of classes with --data.label.")
    classes: list[ClassValue] = list(declared) if declared is not None else [*sorted(map(int, labels.words))]
    order = {normalize_label(str(value), declared=classes).casefold(): i for i, value in enumerate(classes)}
    if declared is not None and not 2 <= len(order) == len(classes) <= MAX_CLASSES:
        raise UserError(f"--data.classes is {declared}. List from 2 to {MAX_CLASSES} different values.")
    for word, place in zip(labels.words, labels.places, strict=True):
        if word.casefold() not in order:
            raise UserError(f"{place}: the label {word!r} is none of {classes}. Mend it, or add it to --data.classes.")
    return classes, np.array([*(order[word.casefold()] for word in labels.words), NO_LABEL], np.int8)


def _as_class(number: float) -> int | float:
    return int(number) if number.is_integer() else number
