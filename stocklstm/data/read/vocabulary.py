"""Number the distinct values of a column, so that each spelling is examined once however often it occurs."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from stocklstm.data.read.raw_chunk import MISSING_WORDS, RawChunk
from stocklstm.errors import UserError

BLANK = -1  # the code of a blank cell
_INTEGER = re.compile(r"(?P<whole>\d+|[1-9]\d{0,2}([, ']\d{3})+)([.,]0{1,2})?")  # 10001, 10,001 or 10001.0
_INTEGER_WITH_DOTS = re.compile(r"(?P<whole>[1-9]\d{0,2}(\.\d{3})+)(,0+)?")  # 10.001 or 10.001,0


class Vocabulary:
    """The words of a column, in the order in which they first came. A word's code is its position.

    `normalize` gives a cell's canonical spelling, or "" for a blank. Letter case does not tell words apart.
    """

    def __init__(self, normalize: Callable[[str], str]) -> None:
        self.words: list[str] = []
        self.places: list[object] = []  # for errors: where each word first stands
        self._normalize = normalize
        self._code_of_cell: dict[str | None, int] = {None: BLANK}
        self._code_of_word: dict[str, int] = {"": BLANK}

    def encode(self, chunk: RawChunk, name: str, limit: int | None = None) -> np.ndarray:
        """Each row's code.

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
        """One cell's code. A new word is added."""
        if "\ufffd" in cell or "\0" in cell:
            raise UserError(f"{place}: {cell!r} holds a byte that is not text in this encoding. Set --data.encoding.")
        word = self._normalize(cell)
        key = word.casefold()
        if key not in self._code_of_word:
            self._code_of_word[key] = len(self.words)
            self.words.append(word)
            self.places.append(place)
        return self._code_of_word[key]


def normalize_id(cell: str) -> str:
    """10001, 10001.0 and "10,001" are one stock. NA is a ticker, so only an empty cell is blank."""
    word = unicodedata.normalize("NFKC", cell).strip()
    number = _INTEGER.fullmatch(word) or _INTEGER_WITH_DOTS.fullmatch(word)
    if number:
        return re.sub(r"\D", "", number["whole"])
    return word


def normalize_date(cell: str) -> str:
    word = cell.strip()
    return "" if word.casefold() in MISSING_WORDS else word
