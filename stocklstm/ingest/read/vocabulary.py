"""Number the distinct ids, dates or labels of a column, and give each one spelling.

Each distinct cell is examined once, however often it occurs.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pyarrow as pa

from stocklstm.ingest.read.chunks import MISSING_WORDS, RawChunk
from stocklstm.ingest.read.header import undecodable_cell_error

BLANK = -1  # the code of a blank cell
_INTEGER = re.compile(r"(?P<whole>\d+|[1-9]\d{0,2}([, ']\d{3})+)([.,]0{1,2})?")  # 10001, 10,001 or 10001.0
_INTEGER_WITH_DOTS = re.compile(r"(?P<whole>[1-9]\d{0,2}(\.\d{3})+)(,0+)?")  # 10.001 or 10.001,0

ABSENT = -1  # in place of a stock that the main file lacks
_ESCAPED_FORMULA = re.compile(r"^'\s*(?=[-=+@])")  # our own CSV puts an apostrophe before such a ticker
_SCIENTIFIC_INTEGER = re.compile(r"\d(\.\d+)?[eE]\+\d\d")  # R writes 100000 as 1e+05


class Vocabulary:
    """The words of a column, in the order in which they first came. A word's code is its position.

    `normalize` gives a cell's canonical spelling, or "" for a blank.
    """

    def __init__(self, normalize: Callable[[str], str], ignores_case: bool = True) -> None:
        self.words: list[str] = []
        self.places: list[object] = []  # for errors: where each word first stands
        self._normalize = normalize
        self._ignores_case = ignores_case
        self._code_of_cell: dict[str | None, int] = {None: BLANK}
        self._code_of_word: dict[str, int] = {"": BLANK}

    def encode(self, chunk: RawChunk, name: str, limit: int | None = None) -> np.ndarray:
        """Return each row's code.

        Once there are more than `limit` words, it gives up and returns `BLANK` for every row: the caller must then
        refuse the column.
        """
        column = chunk.columns[name]
        if not pa.types.is_string(column.type):
            column = column.cast(pa.string())
        coded = column.dictionary_encode(null_encoding="encode")
        cells = coded.dictionary.to_pylist()
        cell_of_row = coded.indices.to_numpy()

        unseen = [i for i, cell in enumerate(cells) if cell not in self._code_of_cell]
        if unseen:
            _, first_row_of_cell = np.unique(cell_of_row, return_index=True)
            for i in unseen:
                place = chunk.place(first_row_of_cell[i], name)
                self._code_of_cell[cells[i]] = self.code(cells[i], place)
                if limit and len(self.words) > limit:
                    return np.full(len(cell_of_row), BLANK, np.int32)

        codes = np.array([self._code_of_cell[cell] for cell in cells], np.int32)
        return codes[cell_of_row]

    def code(self, cell: str, place: object) -> int:
        """Return one cell's code. A new word is added."""
        if "\ufffd" in cell or "\0" in cell:
            raise undecodable_cell_error(place, cell)
        word = self._normalize(cell)
        key = word.casefold() if self._ignores_case else word
        if key not in self._code_of_word:
            self._code_of_word[key] = self.add(word, place)
        return self._code_of_word[key]

    def add(self, word: str, place: object) -> int:
        """Give a word a new code, even if it has one."""
        self.words.append(word)
        self.places.append(place)
        return len(self.words) - 1


def normalize_id(cell: str) -> str:
    """Return one spelling for 10001, 10001.0 and "10,001". NA is a ticker, so only an empty cell is blank."""
    word = unicodedata.normalize("NFKC", cell).strip()
    number = _INTEGER.fullmatch(word) or _INTEGER_WITH_DOTS.fullmatch(word)
    if number:
        return re.sub(r"\D", "", number["whole"])
    return word


def normalize_date(cell: str) -> str:
    word = cell.strip()
    return "" if word.casefold() in MISSING_WORDS else word


def namesakes(ids: Iterable[object]) -> list[str]:
    """Return the ids of a table that differ from another only by case, as QZpA and QZPA do."""
    words = dict.fromkeys(map(str, ids))
    spellings = Counter(word.casefold() for word in words)
    return [word for word in words if spellings[word.casefold()] > 1]


def matching_key(stock: object, cased: Collection[str] = ()) -> str:
    """Return the spelling by which two files' stocks are matched: 001690 is 1690, and BRK.B is brk-b.

    A key in `cased` stands for several stocks, and so keeps its letter case.
    """
    key = _ESCAPED_FORMULA.sub("", str(stock))
    if _SCIENTIFIC_INTEGER.fullmatch(key):
        key = str(round(float(key)))
    key = key.replace(".", "-").replace("/", "-").lstrip("0") or "0"
    return key if key.casefold() in cased else key.casefold()
