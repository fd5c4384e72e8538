"""`data.universe`: which stocks are members of an index on each day."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.config.side_files import SideOptions
from stocklstm.ingest.column_names import UNIVERSE_NAMES, Roles, simple_name
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.periods import Period, as_the_month_is_dated
from stocklstm.ingest.read.chunks import MISSING_WORDS, folded
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.vocabulary import ABSENT
from stocklstm.ingest.recognise.first_rows import first_cells, holds_dates
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.table import stock_day_keys

NOT_A_MEMBER = "not predicted: not in the universe"
MEMBER_DAYS = "member-days in the data"
_NOTABLE_LACKING_SHARE = 0.001
_YES = {"1", "true", "t", "yes", "y", "in"}
_NO = {"0", "false", "f", "no", "n", "out"} | MISSING_WORDS
_LEAST_SHARE_OF_ZERO_WEIGHTS = 0.1  # fewer are members' small weights, rounded
# The simple names of flags that say who is a member, such as in_sp500. Another may mean anything, or the opposite.
_MEMBERSHIP = re.compile(
    r"(is)?(in(the)?)?(index|universe|(sp|snp|spx|csi|hs|nifty|nasdaq|ndx|russell|ftse|dax|stoxx|topix|nikkei)\d*)?"
    r"(member(ship)?|constituent|included?|eligible)?(flag|dummy|indicator)?"
)


@dataclass(frozen=True)
class Universe:
    """An index's members over time.

    A spell is a time in which a stock is a member. Its ends are kept as sorted keys of stock and day.
    """

    path: str
    starts: np.ndarray  # each spell's first day
    stops: np.ndarray  # the day after each spell's last
    member_days: int  # within the data's dates, whether the data has the stock or not
    absent_members: int
    flagged_out: int  # the file's rows that a flag marks as no members
    column_doubts: list[Doubt]  # about columns that may say which rows count

    @classmethod
    def read(
        cls,
        options: ReadingOptions,
        ids: list[Any],
        calendar: np.ndarray | None,
        warnings: list[str],
        doubts: list[Doubt] | None = None,
    ) -> "Universe":
        """Read the file of `data.universe`, and match it to the data's stocks and dates."""
        if calendar is None:
            raise UserError("--data.universe needs dates, and the data has none. Name them with --data.date_column.")
        reader = SideReader(SideOptions.of("data.universe", options.universe), options, warnings, doubts)
        with reader.header(known_names(UNIVERSE_NAMES)) as header:
            spells, flagged_out, column_doubts = _read_spells(reader, _with_qlib_names(header), ids, calendar)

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
            flagged_out=flagged_out,
            column_doubts=column_doubts,
        )

    def holds(self, stock: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Mark the rows of members. A stock is one while more of its spells have begun than have ended."""
        keys = stock_day_keys(stock, day)
        begun = np.searchsorted(self.starts, keys, side="right")
        ended = np.searchsorted(self.stops, keys, side="right")
        return begun > ended

    def doubts(self, member_days_in_data: int) -> list[Doubt]:
        lacking_share = 1 - member_days_in_data / self.member_days
        if not self.absent_members and lacking_share < _NOTABLE_LACKING_SHARE:
            return self.column_doubts
        finding = f"The data lacks {lacking_share:.1%} of the member-days in {self.path}."
        if self.absent_members:
            finding += f" {self.absent_members:,} members in it are not in the data at all."
        finding += " If those are the stocks that failed, results are flattered."
        return [*self.column_doubts, Doubt("absent_members", finding)]


def _member_days(spells: pd.DataFrame) -> int:
    """Count the days of membership. Where spells of one stock overlap, a day counts once."""
    spells = spells.sort_values("start")
    by_stock = [spells.key, spells.stock]
    covered_until = spells.stop.groupby(by_stock).cummax().groupby(by_stock).shift(fill_value=0)
    return int((spells.stop - np.maximum(spells.start, covered_until)).clip(lower=0).sum())


def _with_qlib_names(header: Header) -> Header:
    """Name the columns of a Qlib list. It has no header, so what was taken for one is the first spell."""
    if len(header.cells) == 3 and holds_dates([header.cells[1]]):
        return replace(header, cells=["id", "start", "end"], last_line=header.last_line - 1)
    return header


def _read_spells(
    reader: SideReader, header: Header, ids: list[Any], calendar: np.ndarray
) -> tuple[pd.DataFrame, int, list[Doubt]]:
    """Return the spells, the number of rows that are flagged as no members, and the doubts about other columns.

    A spell has a `key` (its id in this file), its `stock`, and its `start` and `stop` as days.
    """
    roles = reader.roles(header, UNIVERSE_NAMES)
    id_names = reader.ids(header, "name") or ([roles["members"]] if "members" in roles else [])
    has_spells = "start" in roles and "end" in roles
    is_by_date = "date" in roles and not roles.keys() & {"start", "end"}
    if not id_names or not (has_spells or is_by_date):
        raise reader.missing_columns(header, "list of members by spell or by date", id_names, roles, ["start", "end"])
    flag, doubts = _find_flag(reader, header, roles, id_names)
    wanted = ("start", "end", "index") if has_spells else ("date", "index")
    file = reader.read(header, [*id_names, *(roles[role] for role in wanted if role in roles), *filter(None, [flag])])
    if "index" in roles:
        _require_one_index(file, roles["index"])
    if not has_spells:
        file = _one_member_a_row(file, id_names[0])
    is_member = _is_set(file, flag) if flag else np.ones(len(file.rows.rows), bool)
    if not is_member.any():
        raise UserError(f"{header.source}: {flag!r} marks no row as a member. Check that column.")
    read = _given_spells if has_spells else _spells_between_lists
    return read(file, roles, file.stocks(id_names, ids), is_member, calendar), int((~is_member).sum()), doubts


def _find_flag(reader: SideReader, header: Header, roles: Roles, id_names: list[str]) -> tuple[str | None, list[Doubt]]:
    """Return the column that says which rows are members, and a doubt for each other column that may."""
    flag = roles.get("is_member")
    words = _words_of_telling_columns(reader, header, {*roles.values(), *header.date_parts}, id_names)
    flags = [name for name, own in words.items() if _may_mark_members(name, own)]
    indexes = [name for name, own in words.items() if name not in flags and _names_indexes(name, own)]
    if "is_member" in reader.options.roles:  # the user has said which one counts
        flags = []
    elif not flag and len(flags) == 1 and _MEMBERSHIP.fullmatch(simple_name(flags[0])):
        flag = flags.pop()
        reader.warnings.append(f"{header.source}: only the rows in which {flag!r} is set count as members.")

    doubts = []
    for name in flags + indexes:
        finding = f"{name!r} in {header.source} may say which rows are members, and is not used."
        fix = "Export only the rows of one index."
        if name in flags:
            option = reader.written_with("columns", reader.options.roles | {"is_member": flag or name})
            fix = f"If it says something else, delete it. If {flag or name!r} marks the members, write {option}"
        doubts.append(Doubt("universe_column", finding, fix))
    return flag, doubts


def _words_of_telling_columns(
    reader: SideReader, header: Header, used: set[str], id_names: list[str]
) -> dict[str, pd.Series]:
    """Return the words of each unused column that begins like a flag, or may hold weights or name an index."""
    unused = [name for name in header.names if name not in {*used, *id_names} and header.cells.count(name) == 1]
    beginnings = first_cells(header, unused) if unused else {}
    names = [
        name
        for name, cells in beginnings.items()
        if _words(pa.array(cells, pa.string())).isin(_YES | _NO).all() or re.search("(?i)index|weight", name)
    ]
    if not names:
        return {}
    columns = reader.read(header, [*id_names, *names]).rows.columns
    return {name: _words(columns[name]) for name in names}


def _words(cells: pa.Array) -> pd.Series:
    """Return the cells in lower case, and whole numbers without their decimals."""
    return pc.replace_substring_regex(folded(cells), r"^(\d+)[.,]0*$", r"\1").to_pandas()


def _may_mark_members(name: str, words: pd.Series) -> bool:
    """Return whether a column says yes and no, or holds weights of which many are zero."""
    is_yes = words.isin(_YES)
    is_no = words.isin(_NO)
    if (is_yes | is_no).all():
        return bool(is_yes.any() and is_no.any())
    return "weight" in name.casefold() and bool((words == "0").mean() >= _LEAST_SHARE_OF_ZERO_WEIGHTS)


def _names_indexes(name: str, cells: pd.Series) -> bool:
    """Return whether a column tells several indexes apart, unlike a member's weight in one or the rows' numbers."""
    is_named_so = re.fullmatch(r"(sub)?index(name|code|id|symbol|ticker)?", simple_name(name))
    words = set(cells.unique())
    are_row_numbers = simple_name(name) == "index" and all(word.isdigit() for word in words)
    return bool(is_named_so) and not are_row_numbers and len(words - MISSING_WORDS) > 1


def _is_set(file: SideFile, flag: str) -> np.ndarray:
    """Mark the rows whose flag says yes, or is a positive number such as a weight."""
    cells = _words(file.rows.columns[flag])
    if cells.isin(_YES | _NO).all():
        return cells.isin(_YES).to_numpy()
    return file.numbers(flag) > 0


def _given_spells(
    file: SideFile, roles: Roles, stocks: pd.DataFrame, is_member: np.ndarray, calendar: np.ndarray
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
        start = np.where(np.isnat(first), 0, np.searchsorted(calendar, first.astype("datetime64[M]")))
    spells = stocks[is_member[stocks.row]]
    return spells.assign(start=start[spells.row], stop=stop[spells.row])


def _one_member_a_row(file: SideFile, column: str) -> SideFile:
    """Split cells that list all of a date's members, as "A,B,C" or as Python's ['A', 'B', 'C'], into rows."""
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
    file: SideFile, roles: Roles, stocks: pd.DataFrame, is_member: np.ndarray, calendar: np.ndarray
) -> pd.DataFrame:
    """Return the spells of members that are listed by date. Each list holds until the next."""
    dates = file.dates(roles["date"])
    if Period.of(calendar).name == "month":
        dates = as_the_month_is_dated(dates, calendar)
    list_dates, list_of_row = np.unique(dates, return_inverse=True)
    starts = np.searchsorted(calendar, list_dates)
    stops = np.append(starts[1:], len(calendar))
    members = stocks[is_member[stocks.row] & (stocks.key != "")]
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
