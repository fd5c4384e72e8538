"""`data.universe`: which stocks are members of an index on each day."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import UNIVERSE_NAMES, names_in, simple_name
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.convert.recognise.first_rows import holds_dates
from stocklstm.data.convert.roles import find_roles, id_columns
from stocklstm.data.read.header import Header
from stocklstm.data.read.side_files import ABSENT, SideFile, side_header
from stocklstm.errors import UserError

NOT_A_MEMBER = "not predicted: not in the universe"


@dataclass(frozen=True)
class Universe:
    """A spell is a time in which a stock is a member. Its ends are kept as sorted keys of stock and day."""

    starts: np.ndarray  # each spell's first day
    stops: np.ndarray  # the day after each spell's last

    @classmethod
    def read(
        cls, options: ReadingOptions, ids: list[Any], calendar: np.ndarray | None, warnings: list[str]
    ) -> "Universe":
        if calendar is None:
            raise UserError("--data.universe needs dates, and the data has none. Name them with --data.date_column.")
        with side_header(str(options.universe), "data.universe", options.encoding, _is_known_name) as header:
            spells = _read_spells(_with_qlib_names(header), options, ids, calendar)

        spells = spells[spells.stop > spells.start]
        absent_members = spells.key[spells.stock == ABSENT].nunique()
        spells = spells[spells.stock != ABSENT]
        if spells.empty:
            span = f"{calendar[0]} to {calendar[-1]}"
            raise UserError(f"{options.universe}: no spell falls in the data's dates, {span}. Check both files.")
        if absent_members:
            warnings.append(
                f"{absent_members:,} members in {options.universe} are not in the data. If they are the ones that "
                "failed, results are flattered."
            )
        stock = spells.stock.to_numpy()
        starts = stock_day_keys(stock, spells.start.to_numpy())
        stops = stock_day_keys(stock, spells.stop.to_numpy())
        return cls(np.sort(starts), np.sort(stops))

    def holds(self, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
        """A stock is a member while more of its spells have begun than have ended."""
        keys = stock_day_keys(stock, day)
        begun = np.searchsorted(self.starts, keys, side="right")
        ended = np.searchsorted(self.stops, keys, side="right")
        return begun > ended


def _is_known_name(name: str) -> bool:
    return simple_name(name) in names_in(UNIVERSE_NAMES)


def _with_qlib_names(header: Header) -> Header:
    """Qlib's lists have no header, so what was taken for one is the first spell."""
    if len(header.cells) == 3 and holds_dates([header.cells[1]]):
        return replace(header, cells=["id", "start", "end"], last_line=header.last_line - 1)
    return header


def _read_spells(header: Header, options: ReadingOptions, ids: list[Any], calendar: np.ndarray) -> pd.DataFrame:
    """Each spell's `key` (its id in this file), `stock`, `start` and `stop`. The last two are days of the calendar."""
    roles = find_roles(header, ReadingOptions(), UNIVERSE_NAMES)
    id_names = id_columns(header, "name")
    if not id_names or "start" not in roles or "end" not in roles:
        fix = "Give a row for each spell, in columns such as permno or ticker, start and end."
        raise header.error("this is no list of index members", fix)
    file = SideFile.read(header, [*id_names, *roles.values()], options.date_format)
    if "index" in roles:
        _require_one_index(file, roles["index"])

    first = file.dates(roles["start"], may_be_blank=True)
    last = file.dates(roles["end"], may_be_blank=True)
    backwards = np.flatnonzero(last < first)
    if len(backwards):
        raise UserError(f"{file.rows.place(backwards[0], roles['end'])}: the spell ends before it starts. Mend it.")
    start = np.where(np.isnat(first), 0, np.searchsorted(calendar, first))
    stop = np.where(np.isnat(last), len(calendar), np.searchsorted(calendar, last, side="right"))
    spells = file.stocks(id_names, ids)
    return spells.assign(start=start[spells.row], stop=stop[spells.row])


def _require_one_index(file: SideFile, column: str) -> None:
    indexes = len(file.rows.columns[column].unique())
    if indexes > 1:
        raise UserError(f"{file.header.source}: it lists {indexes} indexes in {column!r}. Keep one.")
