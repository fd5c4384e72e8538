"""Explain two rows that claim the same stock and date. Often both are right, and another column tells them apart."""

from collections.abc import Collection, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from stocklstm.data.read.chunks import read_chunks
from stocklstm.data.read.header import Place
from stocklstm.data.read.text_header import is_value

_MOST_SHOWN = 3


def telling_apart(places: Sequence[Place], used: Collection[str], id_option: str | None) -> str:
    """A cause and a fix. `used` are the columns that are read anyway, and `id_option` would name the stock's."""
    first, second = (_cells_of(place) for place in places)
    differing = [name for name in first if name not in used and first[name] != second.get(name, first[name])]
    # A code or a name tells rows apart. Another figure merely differs too.
    telling = [name for name in differing if not _is_figure(first[name]) and not _is_figure(second[name])]
    if not telling:
        return "No other column tells them apart. Find out from the source which is right, and correct the other."
    shown = "; ".join(f"{name!r} ({first[name]!r} and {second[name]!r})" for name in telling[:_MOST_SHOWN])
    fix = f"Export the rows of one {telling[0]!r}"
    if id_option:
        fix += f" or, if that column names the stock, give it as {id_option}"
    return f"They are told apart by {shown}. {fix}."


def _is_figure(cell: str) -> bool:
    return is_value(cell) and "." in cell.rstrip("0").rstrip(".")


def _cells_of(place: Place) -> dict[str, str]:
    """The whole row, which is read again, since only some of its columns were kept."""
    header = place.header
    if header.wide:
        return {}
    names = [name for name in header.names if header.cells.count(name) == 1]
    with closing(read_chunks(header, names)) as chunks:
        for chunk in chunks:
            for row in np.flatnonzero(chunk.rows == place.row):
                return {
                    name: (cells[row].cast(pa.string()).as_py() or "").strip()[:30]
                    for name, cells in chunk.columns.items()
                }
    return {}
