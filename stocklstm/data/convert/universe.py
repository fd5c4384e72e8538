"""`data.universe`: which stocks are members of an index on each day."""

from dataclasses import dataclass, replace

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.schema import find_roles, id_columns, simple_name
from stocklstm.data.convert.shapes import holds_dates
from stocklstm.data.read.side_files import ABSENT, SideFile, side_header
from stocklstm.errors import UserError

NOT_A_MEMBER = "not predicted: not in the universe"
_NAMES = {
    "start": "start startdate mbrstartdt from fromdate dateadded added begin begdt indate firstdate first",
    "end": "ending end enddate mbrenddt thru thrudate to todate dateremoved removed enddt outdate lastdate last",
    "index": "indno gvkeyx",
}


@dataclass(frozen=True)
class Universe:
    """Each spell's first day and the day after its last, as sorted keys of stock and day."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def read(cls, options: ReadingOptions, rows: SortedRows, warnings: list[str]) -> "Universe":
        if rows.calendar is None:
            raise UserError("--data.universe needs dates, and the data has none. Name them with --data.date_column.")
        known = " ".join(_NAMES.values()).split()
        with side_header(
            str(options.universe), "data.universe", options.encoding, lambda name: simple_name(name) in known
        ) as header:
            if len(header.cells) == 3 and holds_dates([header.cells[1]]):  # Qlib's lists have no header
                header = replace(header, cells=["id", "start", "end"], last_line=header.last_line - 1)
            roles, ids = find_roles(header, ReadingOptions(), _NAMES), id_columns(header, "name")
            if not ids or not {"start", "end"} <= roles.keys():
                fix = "Give a row for each spell, in columns such as permno or ticker, start and end."
                raise header.error("this is no list of index members", fix)
            file = SideFile.read(header, [*ids, *roles.values()], options.date_format)
            if "index" in roles and len(indexes := file.rows.columns[roles["index"]].unique()) > 1:
                raise UserError(f"{header.source}: it lists {len(indexes)} indexes in {roles['index']!r}. Keep one.")
            first, last = (file.dates(roles[role], may_be_blank=True) for role in ("start", "end"))
            for row in np.flatnonzero(last < first):
                raise UserError(f"{file.rows.place(row, roles['end'])}: the spell ends before it starts. Mend it.")
            pairs = file.stocks(ids, rows.ids)
        start = np.where(np.isnat(first), 0, np.searchsorted(rows.calendar, first))
        stop = np.where(np.isnat(last), len(rows.calendar), np.searchsorted(rows.calendar, last, side="right"))
        pairs = pairs[(stop > start)[pairs.row]]
        absent, pairs = pairs.key[pairs.stock == ABSENT].nunique(), pairs[pairs.stock != ABSENT]
        if pairs.empty:
            span = f"{rows.calendar[0]} to {rows.calendar[-1]}"
            raise UserError(f"{options.universe}: no spell falls in the data's dates, {span}. Check both files.")
        if absent:
            warnings.append(
                f"{absent:,} members in {options.universe} are not in the data. If they are the ones that failed, "
                "results are flattered."
            )
        stock = pairs.stock.to_numpy(np.int64) << 32
        return cls(np.sort(stock + start[pairs.row]), np.sort(stock + stop[pairs.row]))

    def holds(self, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
        """A stock is a member while more of its spells have begun than have ended."""
        keys = (stock.astype(np.int64) << 32) + day
        return np.searchsorted(self.starts, keys, side="right") > np.searchsorted(self.stops, keys, side="right")
