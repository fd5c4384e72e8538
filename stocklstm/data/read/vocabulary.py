"""Number the distinct values of a column, so that each spelling is examined once however often it occurs."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from stocklstm.data.read.chunks import MISSING_WORDS, RawChunk
from stocklstm.errors import UserError

BLANK = -1
_GROUPED_INTEGER = re.compile(r"(\d+|[1-9]\d{0,2}([, ']\d{3})+)([.,]0{1,2})?|[1-9]\d{0,2}(\.\d{3})+(,0+)?")


class Vocabulary:
    """`normalize` gives a cell's canonical spelling, or "" for a blank. Letter case does not tell words apart."""

    def __init__(self, normalize: Callable[[str], str]) -> None:
        self.words: list[str] = []
        self.places: list[object] = []  # for errors: where each word first stands
        self._normalize = normalize
        self._by_cell: dict[object, int] = {None: BLANK}
        self._by_word: dict[str, int] = {"": BLANK}

    def encode(self, chunk: RawChunk, name: str, limit: int | None = None) -> np.ndarray:
        """Each row's code. Past `limit` words it stops early and the codes are void."""
        column = chunk.columns[name]
        coded = (column if pa.types.is_string(column.type) else column.cast(pa.string())).dictionary_encode("encode")
        cells, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        if unseen := [i for i, cell in enumerate(cells) if cell not in self._by_cell]:
            first_rows = np.unique(rows, return_index=True)[1]
            for i in unseen:
                self._by_cell[cells[i]] = self.code(cells[i], chunk.place(first_rows[i], name))
                if limit and len(self.words) > limit:
                    return np.full(len(rows), BLANK, np.int32)
        return np.array([self._by_cell[cell] for cell in cells], np.int32)[rows]

    def code(self, cell: str, place: object) -> int:
        if "\ufffd" in cell or "\0" in cell:
            raise UserError(f"{place}: {cell!r} holds a byte that is not text in this encoding. Set --data.encoding.")
        word = self._normalize(cell)
        code = self._by_word.setdefault(word.casefold(), len(self.words))
        if code == len(self.words):
            self.words.append(word)
            self.places.append(place)
        return code


def normalize_id(cell: str) -> str:
    """10001, 10001.0 and "10,001" are one stock. NA is a ticker, so only an empty cell is blank."""
    word = unicodedata.normalize("NFKC", cell).strip()
    match = _GROUPED_INTEGER.fullmatch(word)
    return re.sub(r"\D", "", match[1] or word.partition(",")[0]) if match else word


def normalize_date(cell: str) -> str:
    return "" if cell.strip().casefold() in MISSING_WORDS else cell.strip()
