"""`data.universe`: which stocks are members of an index on each day."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.config.side_files import SideOptions
from stocklstm.data.convert.column_names import UNIVERSE_NAMES
from stocklstm.data.convert.keys import stock_day_keys
from stocklstm.data.convert.recognise.first_rows import first_cells, holds_dates
from stocklstm.data.convert.roles import Roles
from stocklstm.data.convert.side_files.reader import SideReader, known_names
from stocklstm.data.convert.side_files.side_file import SideFile
from stocklstm.data.periods import Period, as_the_month_is_dated
from stocklstm.data.read.header import Header
from stocklstm.data.read.ids import ABSENT
from stocklstm.errors import UserError

NOT_A_MEMBER = "not predicted: not in the universe"
MEMBER_DAYS = "member-days in the data"
_NOTABLE_LACKING_SHARE = 0.001


@dataclass(frozen=True)
class Universe:
    """A spell is a time in which a stock is a member. Its ends are kept as sorted keys of stock and day."""

    path: str
    starts: np.ndarray  # each spell's first day
    stops: np.ndarray  # the day after each spell's last
    member_days: int  # within the data's dates, whether the data has the stock or not
    absent_members: int

    @classmethod
    def read(
        cls,
        options: ReadingOptions,
        ids: list[Any],
        calendar: np.ndarray | None,
        rules: ReadingRules,
        warnings: list[str],
    ) -> "Universe":
        if calendar is None:
            raise UserError("--data.universe needs dates, and the data has none. Name them with --data.date_column.")
        reader = SideReader(SideOptions.of("data.universe", options.universe), options, rules, warnings)
        with reader.header(known_names(UNIVERSE_NAMES)) as header:
            spells = _read_spells(reader, _with_qlib_names(header), ids, calendar)

        path = reader.options.path
        spells = spells[spells.stop > spells.start]
        present = spells[spells.stock != ABSENT]
        if present.empty:
            raise UserError(
                f"{path}: no spell falls in the data's dates, {calendar[0]} to {calendar[-1]}. Check both files."
            )
        stock = present.stock.to_numpy()
        return cls(
            path=path,
            starts=np.sort(stock_day_keys(stock, present.start.to_numpy())),
            stops=np.sort(stock_day_keys(stock, present.stop.to_numpy())),
            member_days=_member_days(spells),
            absent_members=spells.key[spells.stock == ABSENT].nunique(),
        )

    def holds(self, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
        """A stock is a member while more of its spells have begun than have ended."""
        keys = stock_day_keys(stock, day)
        begun = np.searchsorted(self.starts, keys, side="right")
        ended = np.searchsorted(self.stops, keys, side="right")
        return begun > ended

    def warnings(self, member_days_in_data: int) -> list[str]:
        lacking_share = 1 - member_days_in_data / self.member_days
        if not self.absent_members and lacking_share < _NOTABLE_LACKING_SHARE:
            return []
        warning = f"the data lacks {lacking_share:.1%} of the member-days in {self.path}."
        if self.absent_members:
            warning += f" {self.absent_members:,} members in it are not in the data at all."
        return [f"{warning} If those are the stocks that failed, results are flattered."]


def _member_days(spells: pd.DataFrame) -> int:
    """Spells of one stock may overlap."""
    spells = spells.sort_values("start")
    by_stock = [spells.key, spells.stock]
    covered_until = spells.stop.groupby(by_stock).cummax().groupby(by_stock).shift(fill_value=0)
    return int((spells.stop - np.maximum(spells.start, covered_until)).clip(lower=0).sum())


def _with_qlib_names(header: Header) -> Header:
    """Qlib's lists have no header, so what was taken for one is the first spell."""
    if len(header.cells) == 3 and holds_dates([header.cells[1]]):
        return replace(header, cells=["id", "start", "end"], last_line=header.last_line - 1)
    return header


def _read_spells(reader: SideReader, header: Header, ids: list[Any], calendar: np.ndarray) -> pd.DataFrame:
    """Each spell's `key` (its id in this file), `stock`, `start` and `stop`. The last two are days of the calendar."""
    roles = reader.roles(header, UNIVERSE_NAMES)
    id_names = reader.ids(header, "name") or ([roles["members"]] if "members" in roles else [])
    has_spells = "start" in roles and "end" in roles
    is_by_date = "date" in roles and not roles.keys() & {"start", "end"}
    if not id_names or not (has_spells or is_by_date):
        raise reader.missing_columns(header, "list of members by spell or by date", id_names, roles, ["start", "end"])
    wanted = ("start", "end", "index") if has_spells else ("date", "is_member", "index")
    file = reader.read(header, [*id_names, *(roles[role] for role in wanted if role in roles)])
    reader.warnings.extend(_on_unused_columns(reader, header, {*id_names, *roles.values(), *header.date_parts}))
    if "index" in roles:
        _require_one_index(file, roles["index"])
    if has_spells:
        return _given_spells(file, roles, id_names, ids, calendar)
    return _spells_between_lists(_one_member_a_row(file, id_names[0]), roles, id_names, ids, calendar)


def _on_unused_columns(reader: SideReader, header: Header, used: set[str]) -> list[str]:
    """Those that may say which rows count."""
    unused = [name for name in header.names if name not in used and header.cells.count(name) == 1]
    warnings = []
    for name, cells in first_cells(header, unused).items() if unused else ():
        is_flag = len(set(cells)) > 1 and set(cells) <= {"0", "1", "0.0", "1.0", "true", "false"}
        if is_flag or ("index" in name.casefold() and 1 < len(set(cells)) < len(cells)):
            fix = "Export only the members' rows"
            if is_flag:
                fix += f", or with lists by date, write {reader.written_with('columns', {'is_member': name})}"
            warnings.append(f"{header.source}: every row counts as a member, whatever {name!r} says. {fix}")
    return warnings


def _given_spells(
    file: SideFile, roles: Roles, id_names: list[str], ids: list[Any], calendar: np.ndarray
) -> pd.DataFrame:
    first = file.dates(roles["start"], may_be_blank=True)
    last = file.dates(roles["end"], may_be_blank=True)
    backwards = np.flatnonzero(last < first)
    if len(backwards):
        raise UserError(f"{file.rows.place(backwards[0], roles['end'])}: the spell ends before it starts. Mend it.")
    start = np.where(np.isnat(first), 0, np.searchsorted(calendar, first))
    stop = np.where(np.isnat(last), len(calendar), np.searchsorted(calendar, last, side="right"))
    if Period.of(calendar).name == "month" and pd.DatetimeIndex(first).dropna().is_month_end.all():
        # Such a start names a month, whose row in the data may be dated earlier.
        by_month = np.where(np.isnat(first), 0, np.searchsorted(calendar, first.astype("datetime64[M]")))
        if (by_month != start).any() and not file.rules.keeps(Fault.SPELLS_NOT_BY_MONTH, file=file.header.source):
            start = by_month
    spells = file.stocks(id_names, ids)
    return spells.assign(start=start[spells.row], stop=stop[spells.row])


def _one_member_a_row(file: SideFile, column: str) -> SideFile:
    """A cell may list all of a date's members, as "A,B,C" or as Python's ['A', 'B', 'C']."""
    cells = file.rows.columns[column]
    if not pa.types.is_string(cells.type):
        return file
    text = pc.replace_substring_regex(cells.fill_null(""), r"""^\s*\[|\]\s*$|["']""", "")
    is_list = pc.match_substring_regex(text, r"[,;|]")
    are_grouped_numbers = pc.all(pc.match_substring_regex(text, r"^\d{1,3}(,\d{3})?$")).as_py()  # such as 10,001
    if not pc.any(is_list).as_py() or are_grouped_numbers:
        return file
    lists = pc.split_pattern_regex(text, r"\s*[,;|]\s*")
    rows = file.rows.take(pc.list_parent_indices(lists).to_numpy())
    return replace(file, rows=replace(rows, columns=rows.columns | {column: pc.list_flatten(lists)}))


def _spells_between_lists(
    file: SideFile, roles: Roles, id_names: list[str], ids: list[Any], calendar: np.ndarray
) -> pd.DataFrame:
    """Each date's list holds from that date until the next list."""
    dates = file.dates(roles["date"])
    if Period.of(calendar).name == "month":
        dates = as_the_month_is_dated(dates, calendar)
    list_dates, list_of_row = np.unique(dates, return_inverse=True)
    starts = np.searchsorted(calendar, list_dates)
    stops = np.append(starts[1:], len(calendar))
    members = file.stocks(id_names, ids)
    members = members[members.key != ""]
    if "is_member" in roles:
        members = members[file.numbers(roles["is_member"])[members.row] > 0]
    if len(list_dates) > 1 and not members.duplicated(["key", "stock"]).any():
        cause = "no stock is listed on two dates, so it seems to list changes, and not each date's members"
        raise UserError(
            f"{file.header.source}: {cause}. Give all members for each date, or a start and an end for each."
        )
    if len(list_dates) > 1 and calendar[-1] - list_dates[-1] > 2 * np.diff(list_dates).max():
        file.warnings.append(f"{file.header.source}: its last list is of {list_dates[-1]}, and holds from then on.")
    return members.assign(start=starts[list_of_row[members.row]], stop=stops[list_of_row[members.row]])


def _require_one_index(file: SideFile, column: str) -> None:
    indexes = len(file.rows.columns[column].unique())
    if indexes > 1:
        raise UserError(f"{file.header.source}: it lists {indexes} indexes in {column!r}. Export the rows of one.")
