"""Read the files of `data.join`, whose columns become features."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stocklstm.config.joins import Join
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
from stocklstm.data.convert.roles import Roles, find_roles, id_columns
from stocklstm.data.convert.side_files.lags import usual_lag, usual_max_age, usual_spacing
from stocklstm.data.read.header import Header
from stocklstm.data.read.side_files import SideFile, side_header
from stocklstm.errors import UserError

_KNOWN_NAMES = names_in(JOIN_NAMES) | USUAL_NAMES | FRENCH_FACTOR_NAMES


@dataclass(frozen=True)
class JoinedFile:
    file: SideFile
    id_columns: list[str]  # those that may name a stock. A file that is joined by date alone has none.
    date_column: str
    lag: int  # calendar days from a row's date until it is known
    max_age: int  # calendar days that it then stays in use
    known_from: np.ndarray  # each row's first day of use, or NaT
    period_end: np.ndarray  # the end of the time that each row is about
    values: dict[str, np.ndarray]  # by feature

    @property
    def source(self) -> str:
        return str(self.file.header.source)

    def describe(self, features: list[str]) -> str:
        used = ", ".join(name for name in self.values if name in features)
        key = f"stock and {self.date_column}" if self.id_columns else self.date_column
        return (
            f"{used} from {self.source}, by {key}: used from {self.lag} days after that date (lag), "
            f"for up to {self.max_age} days (max_age)"
        )


def read_joins(options: ReadingOptions) -> list[JoinedFile]:
    files = []
    taken: set[str] = set()  # the names of the earlier files' features, in lower case
    for join in options.joins:
        with side_header(join.path, "data.join", options.encoding, _is_known_name, least_names=1) as header:
            file = _read_file(header, join, options, taken)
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


def _is_known_name(name: str) -> bool:
    return simple_name(name) in _KNOWN_NAMES


def _read_file(header: Header, join: Join, options: ReadingOptions, taken: set[str]) -> JoinedFile:
    header, roles = _with_date(header, join)
    ids = [header.require(join.id_column, "join")] if join.id_column else id_columns(header)
    if _is_french_factor_file(header):
        file = SideFile.first_table(header, roles["date"])
    else:
        file = SideFile.read(header, header.names, options.date_format)
    dates = file.dates(roles["date"], may_be_blank=True)
    period_end = file.dates(roles["period_end"], may_be_blank=True) if "period_end" in roles else dates

    key_columns = {*ids, *id_columns(header), *roles.values()}
    columns = _feature_columns(header, file, join, key_columns)
    values = {_feature_name(name, header, taken): file.numbers(name) for name in columns}

    stock = file.rows.columns[ids[0]].to_pandas() if ids else 0  # without ids, all rows count as one stock's
    rows = _distinct_rows(pd.DataFrame({"stock": stock, "date": dates, "period_end": period_end}), values)
    _refuse_conflicts(rows, file, roles["date"], has_ids=bool(ids))
    spacing = usual_spacing(rows)
    lag = usual_lag(roles["date"], rows.date, spacing) if join.lag is None else join.lag
    max_age = usual_max_age(spacing) if join.max_age is None else join.max_age
    return JoinedFile(file, ids, roles["date"], lag, max_age, dates + lag, period_end, values)


def _with_date(header: Header, join: Join) -> tuple[Header, Roles]:
    """Where no name gives the date away, it is the first column, which may have no name at all."""
    roles = find_roles(header, ReadingOptions(), JOIN_NAMES)
    if join.date_column:
        roles["date"] = header.require(join.date_column, "join")
    elif "date" not in roles:
        first = header.cells[0] or "date"
        header = replace(header, cells=[first, *header.cells[1:]])
        if not _is_french_factor_file(header) and not is_date_column(header, first):
            raise header.error("no date column", "Name it, as in --data.join=[{path: FILE, date_column: NAME}].")
        roles["date"] = first
    return header, roles


def _is_french_factor_file(header: Header) -> bool:
    has_factor = any(simple_name(name) in FRENCH_FACTOR_NAMES for name in header.names)
    return bool(header.separator) and has_factor and not id_columns(header)


def _feature_columns(header: Header, file: SideFile, join: Join, keys: set[str]) -> list[str]:
    if join.columns:
        return [header.require(name, "join") for name in join.columns]
    columns = [name for name in header.names if name not in keys and _is_feature(file, name)]
    if not columns:
        raise header.error("no column of numbers to join", "Check the file, or list its `columns`.")
    return columns


def _is_feature(file: SideFile, name: str) -> bool:
    """It holds mostly numbers, and those are no codes, dates or labels."""
    if simple_name(name) in JOIN_CODE_NAMES | names_in(JOIN_NAMES) or is_label_name(name):
        return False
    parsed = file.parse(name)
    numbers = int((~np.isnan(parsed.values)).sum())
    words = 0 if parsed.text is None else int(parsed.text.sum())
    return numbers > words


def _feature_name(name: str, header: Header, taken: set[str]) -> str:
    """A name that may mean something else gets the file's before it: the `Close` of vix.csv becomes vix_Close."""
    is_usual = simple_name(name) in USUAL_NAMES or simple_name(name) == "eligible"
    if is_usual or name in BUILT_IN or name.casefold() in taken:
        return f"{header.source.stem}_{name}"
    return name


def _distinct_rows(keys: pd.DataFrame, values: dict[str, np.ndarray]) -> pd.DataFrame:
    """The `keys` of the rows that have a date and are no exact copy of an earlier row."""
    whole_rows = pd.concat([keys, pd.DataFrame(values)], axis=1, ignore_index=True)
    return keys[~whole_rows.duplicated() & keys.date.notna()]


def _refuse_conflicts(rows: pd.DataFrame, file: SideFile, date_column: str, has_ids: bool) -> None:
    conflicts = rows.index[rows.duplicated()]
    if len(conflicts):
        fix = "Keep one." if has_ids else "Keep one, or name the stock's column with id_column."
        raise UserError(f"{file.rows.place(conflicts[0], date_column)}: a different row has the same date. {fix}")
