"""`data.actions`: a file of splits and dividends, for closes that are as they were traded."""

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.side_files import SideOptions
from stocklstm.ingest.column_names import ACTION_NAMES
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.layouts.returns import Columns
from stocklstm.ingest.periods import as_the_month_is_dated
from stocklstm.ingest.read.chunks import folded
from stocklstm.ingest.read.vocabulary import ABSENT
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.staging.sorted_rows import SortedRows
from stocklstm.ingest.table import stock_day_keys

_AMOUNTS = ("split_ratio", "dividend")


def read_actions(job: Job, rows: SortedRows) -> pd.DataFrame:
    """Return each action's `stock`, `day`, `split_ratio` and `dividend`, as far as it falls within the prices."""
    calendar = rows.calendar
    assert calendar is not None
    reader = SideReader(SideOptions.of("data.actions", job.options.actions), job.options, job.warnings)
    with reader.header(known_names(ACTION_NAMES)) as header:
        ids = reader.ids(header)
        roles = reader.roles(header, ACTION_NAMES)
        has_amounts = any(role in roles for role in _AMOUNTS)
        if not ids or "date" not in roles or not has_amounts:
            needed = ["date"] if has_amounts else ["date", *_AMOUNTS]
            raise reader.missing_columns(header, "file of splits and dividends", ids, roles, needed)
        file = reader.read(header, [*ids, *roles.values()])
        actions = pd.DataFrame({"date": file.dates(roles["date"])})
        for role in _AMOUNTS:
            actions[role] = _amounts(file, roles[role]) if role in roles else 0.0
        actions = file.stocks(ids, rows.ids).join(actions, on="row")
    unused = [name for name in header.names if name not in (*ids, *roles.values(), *header.date_parts)]
    if unused:
        job.warnings.append(f"{header.source}: its columns {', '.join(unused)} are not used.")

    actions.loc[actions["split_ratio"] == 0, "split_ratio"] = 1  # as a blank, it stands for no split
    is_repeat = actions.duplicated(["key", "stock", "date", *_AMOUNTS])
    is_within = (actions["stock"] != ABSENT) & actions["date"].between(calendar[0], calendar[-1])
    job.counts["repeated actions merged"] += int(is_repeat.sum())
    job.counts["actions of other stocks or dates, not used"] += int((~is_repeat & ~is_within).sum())
    actions = actions[~is_repeat & is_within]
    dates = actions["date"].to_numpy("datetime64[D]")
    if rows.period.name == "month":
        dates = as_the_month_is_dated(dates, calendar)
    return actions[["stock", *_AMOUNTS]].assign(day=np.searchsorted(calendar, dates))


def action_columns(actions: pd.DataFrame, stock: np.ndarray, day: np.ndarray, close: np.ndarray) -> Columns:
    """Return the columns `split_ratio` and `dividend`, with each action on its stock's first close from its ex-date."""
    priced = np.flatnonzero(~np.isnan(close))
    actions = actions[actions["stock"].between(stock[0], stock[-1])]
    wanted = stock_day_keys(actions["stock"].to_numpy(), actions["day"].to_numpy())
    places = np.searchsorted(stock_day_keys(stock[priced], day[priced]), wanted)
    has_row = np.append(stock[priced], ABSENT)[places] == actions["stock"].to_numpy()
    rows = priced[places[has_row]]
    columns = {"split_ratio": np.ones(len(close)), "dividend": np.zeros(len(close))}
    np.multiply.at(columns["split_ratio"], rows, actions["split_ratio"].to_numpy()[has_row])
    np.add.at(columns["dividend"], rows, actions["dividend"].to_numpy()[has_row])
    return columns


def _amounts(file: SideFile, column: str) -> np.ndarray:
    parsed = file.parse(column)
    # A per cent may be of the face value or of the price, and a bonus of 100% is a ratio of 2.
    is_percent = folded(file.rows.columns[column]).to_pandas().str.endswith("%").to_numpy(bool)
    is_wrong = (parsed.values < 0) | np.isinf(parsed.values) | is_percent
    if parsed.text is not None:
        is_wrong |= parsed.text
    if is_wrong.any():
        row = int(is_wrong.argmax())
        cell = str(file.rows.columns[column][row].as_py())[:60]
        fix = "Write a split as the new shares for one old, such as 2 or 0.1, and a dividend as cash for one share."
        raise UserError(f"{file.rows.place(row, column)}: {cell!r} is no amount. {fix}")
    return np.nan_to_num(parsed.values)
