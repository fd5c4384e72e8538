"""Read the files of `data.join`, whose columns become features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import (
    FRENCH_FACTOR_NAMES,
    JOIN_CODE_NAMES,
    JOIN_NAMES,
    Roles,
    header_codes,
    id_columns,
    is_label_name,
    names_in,
    simple_name,
)
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.features import BUILT_IN
from stocklstm.ingest.layouts import USUAL_NAMES
from stocklstm.ingest.read.chunks import MISSING_WORDS, folded
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.recognise.first_rows import is_date_column
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader

_KNOWN_NAMES = names_in(JOIN_NAMES) | USUAL_NAMES | FRENCH_FACTOR_NAMES
# The words that mark figures as restated, in Compustat's `datafmt` and Sharadar's `dimension`.
_RESTATED = {"datafmt": ("summ_std", "rst_std"), "dimension": ("mrq", "mry", "mrt")}
# What Compustat's standard row holds. Its twins are pro forma, not consolidated, or from before an amendment.
_STANDARD = {"datafmt": ("std", "hist_std"), "consol": ("c",), "popsrc": ("d",)}


@dataclass(frozen=True)
class JoinedFile:
    """A file of `data.join`, read whole. Its arrays have a value for each of its rows."""

    reader: SideReader
    file: SideFile
    id_columns: list[str]  # those that may name a stock. A file that is joined by date alone has none.
    date_column: str
    dates: np.ndarray  # NaT where blank
    period_end: np.ndarray  # the end of the time that the row is about
    fiscal_quarter: np.ndarray  # 1 to 4, or NaN
    is_superseded: np.ndarray  # another row says the same better
    nonstandard_rows: int  # that give way to another, in whole or in part
    values: dict[str, np.ndarray]  # by feature, in float32
    column_of: dict[str, str]  # each feature's name in the file
    todays: list[str]  # the features that hold today's value on every date
    left_out: list[str]  # columns
    used_rows: pd.DataFrame  # the `stock` and `date` of the rows that are used
    doubts: list[Doubt]

    @property
    def unasked(self) -> list[str]:
        """The features that are used only if an option names them."""
        return [] if self.reader.options.columns else self.todays

    @property
    def source(self) -> str:
        return str(self.file.header.source)


def read_joins(options: ReadingOptions, warnings: list[str], doubts: list[Doubt]) -> list[JoinedFile]:
    """Read each file of `data.join`, and give every feature a name of its own."""
    files = []
    taken: set[str] = set()  # the names of the features so far, in lower case
    for join in options.joins:
        reader = SideReader(join, options, warnings, doubts)
        with reader.header(_KNOWN_NAMES, least_names=1) as header:
            file = _read_file(reader, header, taken)
        files.append(file)
        taken.update(name.casefold() for name in file.values)
    return files


def split_features(
    options: ReadingOptions, files: list[JoinedFile], all_by_default: bool
) -> tuple[ReadingOptions, list[str]]:
    """Return the options as they apply to the main file, and the joined features that they leave in use.

    With `all_by_default`, every joined feature that is neither excluded nor `unasked` is used, unless
    `data.features` names some.
    """
    joined = {name.casefold(): name for file in files for name in file.values}

    def joined_in(items: list[int | str] | None) -> set[str]:
        return {str(item).casefold() for item in items or ()} & joined.keys()

    def without_joined(items: list[int | str] | None) -> list[int | str] | None:
        if items is None:
            return None
        return [item for item in items if str(item).casefold() not in joined]

    if all_by_default and not joined_in(options.features):
        unasked = {name.casefold() for file in files for name in file.unasked}
        chosen = (set(joined) - unasked) | joined_in(options.extra_features)
    else:
        chosen = joined_in(options.features) | joined_in(options.extra_features)
    chosen -= joined_in(options.exclude)
    main_options = replace(
        options,
        features=without_joined(options.features),
        extra_features=without_joined(options.extra_features),
        exclude=without_joined(options.exclude),
    )
    return main_options, [name for key, name in joined.items() if key in chosen]


def _read_file(reader: SideReader, header: Header, taken: set[str]) -> JoinedFile:
    is_french = _is_laid_out_as_frenchs(header)
    header, roles = _with_date(reader, header, is_french)
    ids = reader.ids(header)
    file = reader.read_first_table(header, roles["date"]) if is_french else reader.read(header, header.names)
    dates = file.dates(roles["date"], may_be_blank=True)
    period_end = file.dates(roles["period_end"], may_be_blank=True) if "period_end" in roles else dates

    keys = {*ids, *id_columns(header), *roles.values(), *header.date_parts}
    others = [name for name in header.names if name not in keys]
    chosen = [reader.require(header, name, "columns") for name in reader.options.columns]
    columns = chosen or [name for name in others if _is_feature(file, name)]
    if not columns:
        raise header.error("no column of numbers to join", "Check the file, or list its `columns`.")
    values: dict[str, np.ndarray] = {}
    column_of = {}
    for name in dict.fromkeys(columns):
        with np.errstate(over="ignore"):  # what is too large becomes infinite, and is counted later
            numbers = file.numbers(name, is_series=not ids).astype(np.float32)
        feature = _feature_name(name, header, taken, values)
        values[feature] = numbers
        column_of[feature] = name

    # Without ids, all rows count as one stock's.
    stock = file.rows.columns[ids[0]].cast(pa.string()).fill_null("").to_pandas() if ids else ""
    rows = pd.DataFrame({"stock": stock, "date": dates, "period_end": period_end})
    periods = _period_numbers(file, rows)
    is_restated = _has_any_of(file, _RESTATED)
    is_superseded = _is_superseded(file, rows, periods, is_restated, roles["date"])
    is_second_format = _prefer_industrial_format(file, periods, is_superseded, values)
    quarter = header.lookup("fqtr")
    codes = header_codes(header)
    rows = rows[rows.date.notna() & ~is_superseded]
    _refuse_conflicts(reader, file, rows, values, [*keys, *columns], has_ids=bool(ids))
    return JoinedFile(
        reader=reader,
        file=file,
        id_columns=ids,
        date_column=roles["date"],
        dates=dates,
        period_end=period_end,
        fiscal_quarter=file.parse(quarter).values if quarter else np.full(len(dates), np.nan),
        is_superseded=is_superseded,
        nonstandard_rows=int((is_superseded | is_second_format).sum()),
        values=values,
        column_of=column_of,
        todays=[feature for feature, name in column_of.items() if name in codes],
        left_out=[] if chosen else [name for name in others if name not in columns],
        used_rows=rows[~is_second_format[rows.index]],
        doubts=[_all_restated(header)] if is_restated.all() else [],
    )


def _with_date(reader: SideReader, header: Header, is_french: bool) -> tuple[Header, Roles]:
    """Return the header and its roles. Where no name gives the date away, it is the first column, named or not."""
    roles = reader.roles(header, JOIN_NAMES)
    year = header.lookup("year")
    if "date" not in roles and year and not is_french and not is_date_column(header, header.names[0]):
        roles["date"] = year
    if "date" not in roles:
        first = header.cells[0] or "date"
        header = replace(header, cells=[first, *header.cells[1:]])
        if not is_french and not reader.options.formats.get("date_format") and not is_date_column(header, first):
            raise header.error("no date column", f"Name it, as in {reader.written_with('date_column', 'NAME')}")
        roles["date"] = first
    return header, roles


def _is_laid_out_as_frenchs(header: Header) -> bool:
    has_factor = any(simple_name(name) in FRENCH_FACTOR_NAMES for name in header.names)
    has_text_above_unnamed_dates = not header.cells[0] and header.last_line > 1
    return bool(header.separator) and (has_factor or has_text_above_unnamed_dates) and not id_columns(header)


def _is_feature(file: SideFile, name: str) -> bool:
    """Return whether a column holds mostly numbers that are no codes, dates or labels."""
    if simple_name(name) in JOIN_CODE_NAMES | names_in(JOIN_NAMES) or is_label_name(name):
        return False
    parsed = file.parse(name)
    numbers = int((~np.isnan(parsed.values)).sum())
    words = 0 if parsed.text is None else int(parsed.text.sum())
    return numbers > words


def _feature_name(name: str, header: Header, earlier: set[str], own: Iterable[str]) -> str:
    """Return a joined column's name as a feature.

    A name that may mean something else gets the file's before it: the `Close` of vix.csv becomes vix_Close. If an
    `earlier` file, or this one, has that name too, it gets a number.
    """
    is_usual = simple_name(name) in USUAL_NAMES or simple_name(name) == "eligible"
    if is_usual or name in BUILT_IN or name.casefold() in earlier:
        name = f"{header.source.stem}_{name}"
    taken = earlier | {each.casefold() for each in own}
    if name.casefold() not in taken:
        return name
    return next(f"{name}_{number}" for number in count(2) if f"{name}_{number}".casefold() not in taken)


def _words(file: SideFile, name: str) -> pd.Series | None:
    """Return a column's cells in lower case, or None if the file lacks it."""
    column = file.header.lookup(name)
    return folded(file.rows.columns[column]).to_pandas() if column else None


def _has_any_of(file: SideFile, words_by_column: dict[str, tuple[str, ...]]) -> np.ndarray:
    found = np.zeros(len(file.rows.rows), bool)
    for name, words in words_by_column.items():
        cells = _words(file, name)
        if cells is not None:
            found |= cells.isin(words).to_numpy()
    return found


def _period_numbers(file: SideFile, rows: pd.DataFrame) -> np.ndarray:
    """Number the rows so that those about one company and period are alike, whenever each was announced."""
    company = _words(file, "gvkey")
    keys = [rows["stock"], rows["period_end"].fillna(rows["date"]), *([] if company is None else [company])]
    return rows.groupby(keys, dropna=False).ngroup().to_numpy()


def _has_twin_in(periods: np.ndarray, is_twin: np.ndarray) -> np.ndarray:
    """Mark the rows whose period has a row for which `is_twin` holds."""
    return np.bincount(periods, is_twin)[periods] > 0


def _is_superseded(
    file: SideFile, rows: pd.DataFrame, periods: np.ndarray, is_restated: np.ndarray, date_column: str
) -> np.ndarray:
    """Mark the restated rows, and those that are not the standard one of their period."""
    is_kept = ~is_restated | is_restated.all()
    preferences = [_has_any_of(file, {name: words}) for name, words in _STANDARD.items()]
    calendar_quarter = _words(file, "datacqtr")
    if calendar_quarter is not None:  # after a change of fiscal year, a quarter has a second row, which lacks it
        preferences.append(~calendar_quarter.isin(MISSING_WORDS).to_numpy())
    for is_preferred in preferences:
        is_kept &= is_preferred | ~_has_twin_in(periods, is_preferred & is_kept)
    if simple_name(date_column) == "rdq":  # a quarter is announced once, so a later row is the other fiscal year's
        is_industrial = ~_has_any_of(file, {"indfmt": ("fs",)})
        first_announced = rows["date"].where(is_kept & is_industrial).groupby(periods).transform("min")
        is_kept &= ~(rows["date"] > first_announced).to_numpy()
    return ~is_kept


def _prefer_industrial_format(
    file: SideFile, periods: np.ndarray, is_superseded: np.ndarray, values: dict[str, np.ndarray]
) -> np.ndarray:
    """Let a bank's second row, in the format FS, only fill the blanks of its INDL row. Return those second rows."""
    is_industrial = _has_any_of(file, {"indfmt": ("indl",)}) & ~is_superseded
    is_second = _has_any_of(file, {"indfmt": ("fs",)}) & _has_twin_in(periods, is_industrial)
    for column in values.values() if is_second.any() else ():
        column[is_second & _has_twin_in(periods, is_industrial & ~np.isnan(column))] = np.nan
    return is_second


def _all_restated(header: Header) -> Doubt:
    finding = f"Every row of {header.source} holds restated figures, which were not known on their dates."
    return Doubt("restated", finding, "Export them as first reported: datafmt STD, or a dimension such as ARQ.")


def _refuse_conflicts(
    reader: SideReader,
    file: SideFile,
    rows: pd.DataFrame,
    values: dict[str, np.ndarray],
    used: list[str],
    has_ids: bool,
) -> None:
    """Refuse two values for one stock and date. Such rows may repeat each other, or fill each other's blanks."""
    repeated = rows[rows.duplicated(keep=False)]
    group = repeated.groupby(list(rows), dropna=False).ngroup()
    for name, column in values.items():
        known = pd.DataFrame({"group": group, "value": column[repeated.index]}).dropna().drop_duplicates()
        conflicts = known[known.duplicated("group")]
        if len(conflicts):
            first = known.index[known["group"] == conflicts["group"].iloc[0]][0]
            cause = f"another value of {name!r} has the same {'stock and date' if has_ids else 'date'}"
            raise file.conflict(first, conflicts.index[0], cause, used, reader.written_with("id_column", "NAME"))
