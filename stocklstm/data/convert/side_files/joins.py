"""Read the files of `data.join`, whose columns become features."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa

from stocklstm.compat.reading import Fault, ReadingRules
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import (
    FRENCH_FACTOR_NAMES,
    JOIN_CODE_NAMES,
    JOIN_NAMES,
    is_label_name,
    names_in,
    simple_name,
)
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.convert.layouts import USUAL_NAMES
from stocklstm.data.convert.recognise.first_rows import is_date_column
from stocklstm.data.convert.roles import Roles, id_columns
from stocklstm.data.convert.side_files.reader import SideReader
from stocklstm.data.convert.side_files.side_file import SideFile
from stocklstm.data.read.header import Header
from stocklstm.data.read.raw_chunk import MISSING_WORDS, folded

_KNOWN_NAMES = names_in(JOIN_NAMES) | USUAL_NAMES | FRENCH_FACTOR_NAMES


@dataclass(frozen=True)
class JoinedFile:
    """Its arrays have a value for each of its rows."""

    reader: SideReader
    file: SideFile
    id_columns: list[str]  # those that may name a stock. A file that is joined by date alone has none.
    date_column: str
    dates: np.ndarray  # NaT where blank
    period_end: np.ndarray  # the end of the time that the row is about
    is_superseded: np.ndarray  # another row says the same better
    values: dict[str, np.ndarray]  # by feature, in float32
    left_out: list[str]  # columns
    distinct_rows: pd.DataFrame  # the `stock` and `date` of the rows that are used, each pair once for each period

    @property
    def source(self) -> str:
        return str(self.file.header.source)


def read_joins(options: ReadingOptions, rules: ReadingRules, warnings: list[str]) -> list[JoinedFile]:
    files = []
    taken: set[str] = set()  # the names of the features so far, in lower case
    for join in options.joins:
        reader = SideReader(join, options, rules, warnings)
        with reader.header(_KNOWN_NAMES, least_names=1) as header:
            file = _read_file(reader, header, taken)
        files.append(file)
        taken.update(name.casefold() for name in file.values)
    return files


def split_features(
    options: ReadingOptions, files: list[JoinedFile], all_by_default: bool
) -> tuple[ReadingOptions, list[str]]:
    """The options as they apply to the main file, and the joined features that they leave in use.

    With `all_by_default`, every joined feature that is not excluded is used, unless `data.features` names some.
    """
    joined = {name.casefold(): name for file in files for name in file.values}

    def joined_in(items: list[int | str] | None) -> set[str]:
        return {str(item).casefold() for item in items or ()} & joined.keys()

    def without_joined(items: list[int | str] | None) -> list[int | str] | None:
        if items is None:
            return None
        return [item for item in items if str(item).casefold() not in joined]

    if all_by_default and not joined_in(options.features):
        chosen = set(joined)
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
    for name in dict.fromkeys(columns):
        with np.errstate(over="ignore"):  # what is too large becomes infinite, and is counted later
            numbers = file.numbers(name, is_series=not ids).astype(np.float32)
        values[_feature_name(name, header, taken, values, reader.rules)] = numbers

    stock = (
        file.rows.columns[ids[0]].cast(pa.string()).fill_null("").to_pandas() if ids else ""
    )  # without ids, all rows count as one stock's
    rows = pd.DataFrame({"stock": stock, "date": dates, "period_end": period_end})
    is_superseded = _is_extra_fiscal_row(file, rows)
    rows = rows[rows.date.notna() & ~is_superseded]
    _refuse_conflicts(reader, file, rows, values, [*keys, *columns], has_ids=bool(ids))
    return JoinedFile(
        reader=reader,
        file=file,
        id_columns=ids,
        date_column=roles["date"],
        dates=dates,
        period_end=period_end,
        is_superseded=is_superseded,
        values=values,
        left_out=[] if chosen else [name for name in others if name not in columns],
        distinct_rows=rows.drop_duplicates(),
    )


def _with_date(reader: SideReader, header: Header, is_french: bool) -> tuple[Header, Roles]:
    """Where no name gives the date away, it is the first column, which may have no name at all."""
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
    """It holds mostly numbers, and those are no codes, dates or labels."""
    if simple_name(name) in JOIN_CODE_NAMES | names_in(JOIN_NAMES) or is_label_name(name):
        return False
    parsed = file.parse(name)
    numbers = int((~np.isnan(parsed.values)).sum())
    words = 0 if parsed.text is None else int(parsed.text.sum())
    return numbers > words


def _feature_name(name: str, header: Header, earlier: set[str], own: Iterable[str], rules: ReadingRules) -> str:
    """A name that may mean something else gets the file's before it: the `Close` of vix.csv becomes vix_Close.

    If an `earlier` file, or this one, has that name too, it gets a number.
    """
    is_usual = simple_name(name) in USUAL_NAMES or simple_name(name) == "eligible"
    if is_usual or name in BUILT_IN or name.casefold() in earlier:
        name = f"{header.source.stem}_{name}"
    taken = earlier | {each.casefold() for each in own}
    if name.casefold() not in taken or rules.keeps(Fault.JOINED_NAMESAKES_LOST, name=name):
        return name
    return next(f"{name}_{number}" for number in count(2) if f"{name}_{number}".casefold() not in taken)


def _is_extra_fiscal_row(file: SideFile, rows: pd.DataFrame) -> np.ndarray:
    """When a firm changes its fiscal year, Compustat has a quarter twice. The extra row has no calendar quarter."""
    column = file.header.lookup("datacqtr")
    if not column:
        return np.zeros(len(rows), bool)
    has_quarter = ~folded(file.rows.columns[column]).to_pandas().isin(MISSING_WORDS)
    has_twin_with_one = has_quarter.groupby([rows[key] for key in rows], dropna=False).transform("any")
    return (has_twin_with_one & ~has_quarter).to_numpy()


def _refuse_conflicts(
    reader: SideReader,
    file: SideFile,
    rows: pd.DataFrame,
    values: dict[str, np.ndarray],
    used: list[str],
    has_ids: bool,
) -> None:
    """Rows of one stock and date may repeat each other, or fill each other's blanks."""
    repeated = rows[rows.duplicated(keep=False)]
    group = repeated.groupby(list(rows), dropna=False).ngroup()
    for name, column in values.items():
        known = pd.DataFrame({"group": group, "value": column[repeated.index]}).dropna().drop_duplicates()
        conflicts = known[known.duplicated("group")]
        if len(conflicts):
            first = known.index[known["group"] == conflicts["group"].iloc[0]][0]
            cause = f"another value of {name!r} has the same {'stock and date' if has_ids else 'date'}"
            raise file.conflict(first, conflicts.index[0], cause, used, reader.written_with("id_column", "NAME"))
