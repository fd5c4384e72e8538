"""`data.join`: columns from other files, each as it was known on the row's date."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.config.joins import Join
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.deduplicate import SortedRows
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.convert.layouts import USUAL_NAMES
from stocklstm.data.convert.schema import ROLES, find_roles, id_columns, is_label_name, simple_name
from stocklstm.data.convert.shapes import first_cells, holds_dates
from stocklstm.data.convert.writer import Rows
from stocklstm.data.read.header import Header
from stocklstm.data.read.side_files import ABSENT, SideFile, side_header
from stocklstm.errors import UserError

_ANNOUNCED = "rdq publicdate filed filingdate fillingdate accepteddate datekey anndate anndats"
_ANNOUNCED += " announced announcementdate available knowndate"
_PERIOD_ENDS = "datadate periodend fiscaldateending reportperiod enddate calendardate"
_DATE_NAMES = {
    "date": f"{_ANNOUNCED} {ROLES['date']} observationdate yyyymm month {_PERIOD_ENDS}",
    "covers": _PERIOD_ENDS,
}
_FRENCHS_NAMES = {"mktrf", "mom"}
_CODES = {"iid", "permco", "fyear", "fyearq", "fqtr", "fyr", "cik", "sic", "naics"}


@dataclass(frozen=True)
class JoinedFile:
    source: str
    file: SideFile
    ids: list[str]  # the columns that may name a stock; none for a file that is joined by date alone
    known_from: np.ndarray  # each row's first day of use
    order: np.ndarray  # of two rows that become known on one day, the later in this order is used
    values: dict[str, np.ndarray]  # by feature
    join: Join

    @classmethod
    def read(cls, join: Join, options: ReadingOptions, taken: set[str]) -> "JoinedFile":
        known = {*" ".join(_DATE_NAMES.values()).split(), *USUAL_NAMES, *_FRENCHS_NAMES}
        with side_header(
            join.path, "data.join", options.encoding, lambda name: simple_name(name) in known, 1
        ) as header:
            header, roles = _with_date(header, join)
            ids = [header.require(join.id_column, "join")] if join.id_column else id_columns(header)
            is_frenchs = _is_frenchs(header)
            file = (
                SideFile.first_table(header, roles["date"])
                if is_frenchs
                else SideFile.read(header, header.names, options.date_format)
            )
            dates = file.dates(roles["date"], may_be_blank=True)
            covers = file.dates(roles["covers"], may_be_blank=True) if "covers" in roles else dates
            reserved = {*ids, *id_columns(header), *roles.values()}
            names = [header.require(name, "join") for name in join.columns or []]
            names = names or [name for name in header.names if name not in reserved and _is_feature(file, name)]
            if not names:
                raise header.error("no column of numbers to join", "Check the file, or list its `columns`.")
            values = {_feature_name(name, header, taken): file.numbers(name) for name in names}
            stock = file.rows.columns[ids[0]].to_pandas() if ids else 0
            rows = pd.DataFrame({"stock": stock, "date": dates, "covers": covers})
            distinct = rows[
                ~pd.concat([rows, pd.DataFrame(values)], axis=1, ignore_index=True).duplicated() & rows.date.notna()
            ]
            for row in distinct.index[distinct.duplicated()]:
                fix = "Keep one" + ("." if ids else ", or name the stock's column with id_column.")
                raise UserError(f"{file.rows.place(row, roles['date'])}: a different row has the same date. {fix}")
        gaps = distinct.sort_values("date").groupby("stock").date.diff().dt.days
        spacing = int(gaps[gaps > 0][:500].median()) if (gaps > 0).any() else 365
        lag = _usual_lag(roles["date"], distinct.date, spacing) if join.lag is None else join.lag
        join = replace(join, lag=lag, max_age=spacing * 3 // 2 + 7 if join.max_age is None else join.max_age)
        join = replace(join, date_column=roles["date"])
        return cls(str(header.source), file, ids, dates + lag, covers, values, join)

    def describe(self, features: list[str]) -> str:
        return (
            f"{', '.join(name for name in self.values if name in features)} from {self.source}, by "
            f"{'stock and ' if self.ids else ''}{self.join.date_column}: used from {self.join.lag} days after that "
            f"date (lag), for up to {self.join.max_age} days (max_age)"
        )


class AsOfJoin:
    def __init__(
        self, joined: JoinedFile, features: list[str], rows: SortedRows, counts: Counter[str], warnings: list[str]
    ) -> None:
        if rows.calendar is None:
            raise UserError("--data.join needs dates, and the data has none. Name them with --data.date_column.")
        self._joined, self._calendar, self._counts = joined, rows.calendar, counts
        everyone = pd.DataFrame({"row": range(len(joined.known_from)), "stock": 0})
        pairs = joined.file.stocks(joined.ids, rows.ids) if joined.ids else everyone
        counts["joined rows without a date, left out"] += int(np.isnat(joined.known_from).sum())
        pairs = pairs[(pairs.stock != ABSENT) & ~np.isnat(joined.known_from)[pairs.row]]
        row = pairs.row.to_numpy()
        keys = _keys(pairs.stock.to_numpy(), joined.known_from[row])
        order = np.lexsort([joined.order[row], keys])
        covered = pd.Series(joined.order[row[order]])
        order = order[
            ~(covered < covered.groupby(pairs.stock.to_numpy()[order]).cummax())
        ]  # a late filing for an older period
        last = joined.known_from[row].max(initial=rows.calendar[0]) + int(joined.join.max_age or 0)
        if last < rows.calendar[-1]:
            warnings.append(f"{joined.source} has run out by {last}, so its features are blank from then on.")
        self._columns = {}  # for each feature, the keys and the values of its rows that are not blank
        for name in joined.values.keys() & features:
            values = joined.values[name][row[order]]
            self._columns[name] = keys[order][~np.isnan(values)], values[~np.isnan(values)]

    def __call__(self, rows: Rows) -> Rows:
        wanted, features = _keys(rows.stock * bool(self._joined.ids), self._calendar[rows.day]), dict(rows.features)
        for name, (keys, values) in sorted(self._columns.items()):
            latest = np.searchsorted(keys, wanted, side="right") - 1
            # Another stock's key is further away than any max_age.
            fresh = (latest >= 0) & (wanted - np.append(keys, 0)[latest] <= int(self._joined.join.max_age or 0))
            features[name] = np.where(fresh, np.append(values, np.nan)[latest], np.nan)
            self._counts["joined values that are not yet known or too old, left blank"] += int((~fresh).sum())
        return replace(rows, features=features)


def read_joins(options: ReadingOptions) -> list[JoinedFile]:
    files: list[JoinedFile] = []
    for join in options.joins:
        files.append(JoinedFile.read(join, options, {name.casefold() for file in files for name in file.values}))
    return files


def split_features(
    options: ReadingOptions, files: list[JoinedFile], all_by_default: bool
) -> tuple[ReadingOptions, list[str]]:
    """The options as they apply to the main file, and the joined features that they leave in use."""
    joined = {name.casefold(): name for file in files for name in file.values}
    lists = {key: getattr(options, key) for key in ("features", "extra_features", "exclude")}
    named = {key: {str(item).casefold() for item in items or []} & joined.keys() for key, items in lists.items()}
    chosen = named["features"] | named["extra_features"] if named["features"] or not all_by_default else joined.keys()
    rest: dict[str, Any] = {
        key: items and [item for item in items if str(item).casefold() not in joined] for key, items in lists.items()
    }
    return replace(options, **rest), [name for key, name in joined.items() if key in chosen - named["exclude"]]


def _is_frenchs(header: Header) -> bool:
    return bool(header.separator and _FRENCHS_NAMES & {*map(simple_name, header.names)} and not id_columns(header))


def _with_date(header: Header, join: Join) -> tuple[Header, dict[str, str]]:
    roles = find_roles(header, ReadingOptions(), _DATE_NAMES)
    if join.date_column:
        roles["date"] = header.require(join.date_column, "join")
    elif "date" not in roles:
        header = replace(header, cells=[header.cells[0] or "date", *header.cells[1:]])
        if not _is_frenchs(header) and not holds_dates(first_cells(header, header.cells[:1])[header.cells[0]]):
            raise header.error("no date column", "Name it, as in --data.join=[{path: FILE, date_column: NAME}].")
        roles["date"] = header.cells[0]
    return header, roles


def _is_feature(file: SideFile, name: str) -> bool:
    if simple_name(name) in _CODES or simple_name(name) in _DATE_NAMES["date"].split() or is_label_name(name):
        return False
    parsed = file.parse(name)
    return (~np.isnan(parsed.values)).sum() > np.sum(0 if parsed.text is None else parsed.text)


def _feature_name(name: str, header: Header, taken: set[str]) -> str:
    """The `Close` of vix.csv becomes vix_Close."""
    clashes = name.casefold() in taken or name in BUILT_IN or simple_name(name) in USUAL_NAMES | {"eligible"}
    return f"{header.source.stem}_{name}" if clashes else name


def _usual_lag(column: str, dates: pd.Series, spacing: int) -> int:
    if simple_name(column) in _ANNOUNCED.split():
        return 1  # it may have come after the close
    if spacing > 80 and (simple_name(column) in _PERIOD_ENDS.split() or (dates.dt.day > 24).mean() > 0.9):
        return 184 if spacing > 180 else 123  # six and four months, as in Gu, Kelly and Xiu (2020)
    if spacing > 27 and (dates.dt.day == 1).all():
        return spacing + 46  # FRED dates a figure by its period's first day, and it is published after the last
    return 0


def _keys(stock: np.ndarray, dates: np.ndarray) -> np.ndarray:
    return (stock.astype(np.int64) << 32) + dates.astype(np.int64)
