"""Some rows of a file, before any cell is interpreted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.data.read.header import Header, Place

_MISSING_MARKS = {"", ".", "-", "--", "\u2013", "\u2014"}
_MISSING_NAMES = {"na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "none", "\\n"}
_SPREADSHEET_ERRORS = {"#n/a", "#n/a n/a", "#div/0!", "#value!", "#num!", "#null!"}
# Cells that mean "no value", in lower case, as `folded` gives them.
MISSING_WORDS = frozenset(_MISSING_MARKS | _MISSING_NAMES | _SPREADSHEET_ERRORS)


@dataclass(frozen=True)
class RawChunk:
    header: Header
    columns: dict[str, pa.Array]  # text, or numbers if the file's format stores them as such
    rows: np.ndarray  # each row's number in the file
    position: int  # bytes of the source that have been read, for the progress bar

    def place(self, row: int | np.integer, column: str) -> Place:
        """Where a cell of this chunk stands in the file."""
        return Place(self.header, int(self.rows[row]), self._name_in_file(row, column))

    def take(self, rows: np.ndarray) -> "RawChunk":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return RawChunk(self.header, columns, self.rows[rows], self.position)

    def small_chunks(self, names: list[str], size: int = 100) -> Iterator["RawChunk"]:
        """These columns, first `size` rows and then twice as many each time.

        A check that the first rows settle ends early, and one that must see all rows still takes few steps.
        """
        wanted = replace(self, columns={name: self.columns[name] for name in names})
        start = 0
        while start < len(self.rows):
            stop = min(2 * start + size, len(self.rows))
            yield wanted.take(np.arange(start, stop))
            start = stop

    def _name_in_file(self, row: int | np.integer, column: str) -> str:
        """In a wide file, a field such as Close comes from another column for each stock."""
        if not self.header.wide:
            return column
        id_name, _, *fields = self.header.cells
        if column not in fields:
            return column
        stock = self.columns[id_name][row].as_py()
        return self.header.wide.stocks[stock].get(column, column)


def folded(column: pa.Array) -> pa.Array:
    """As text in lower case, with no padding and no nulls."""
    text = column.cast(pa.string()).fill_null("")
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))
