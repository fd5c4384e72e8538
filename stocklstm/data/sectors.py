"""Each sample's sector, from the file of `--sectors` or from the data's SIC codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, SIC_NAMES, SIDE_FILE_ID_NAMES, names_in, simple_name
from stocklstm.data.convert.roles import Roles, find_roles, id_columns
from stocklstm.data.convert.staging.cells import LETTER_CODES
from stocklstm.data.read.header import Header
from stocklstm.data.read.side_files import ABSENT, SideFile, side_header
from stocklstm.data.read.vocabulary import Vocabulary, normalize_date, normalize_id
from stocklstm.data.table import Table
from stocklstm.errors import UserError

UNKNOWN = "unknown"
MOST_SECTORS = 500
# Each division of the Standard Industrial Classification, by its lowest code.
_SIC_DIVISIONS = {
    -np.inf: UNKNOWN,
    100: "agriculture",
    1000: "mining",
    1500: "construction",
    1800: UNKNOWN,
    2000: "manufacturing",
    4000: "transport and utilities",
    5000: "wholesale",
    5200: "retail",
    6000: "finance",
    7000: "services",
    9000: "public administration",
    9900: UNKNOWN,
}
_NAMES = {
    "sector": "sector gicssector gsector sectorname industry gicsindustry gind industryname",
    **SIC_NAMES,
    "date": f"{BASIC_NAMES['date']} start startdate from namedt yyyymm month",
}


@dataclass(frozen=True)
class Sectors:
    of_samples: pd.Categorical
    source: str  # in words
    notes: list[str]


def find_sectors(path: str | None, table: Table, end_rows: np.ndarray, are_needed: bool) -> Sectors | None:
    """The sectors of the windows that end on these rows. None if there is no file, and the data has no SIC codes."""
    sic = None if path else table.traits(end_rows, ["sic"]).get("sic")
    if path:
        names, notes = _from_file(path, table, end_rows)
    elif sic is not None:
        names, notes = _divisions(sic), []
    elif are_needed:
        raise UserError(f"{table.source}: --neutral needs sectors, and it has no SICCD. Add --sectors=FILE.")
    else:
        return None
    unknown_share = np.mean(names == UNKNOWN)
    if unknown_share and (path or are_needed):
        notes.append(f'{unknown_share:.1%} of the samples have no sector. They count as one, "{UNKNOWN}".')
    return Sectors(names, path or "the divisions of the data's SIC codes", notes)


def _divisions(sic: np.ndarray) -> pd.Categorical:
    names = pd.Categorical(list(_SIC_DIVISIONS.values()))
    return names.take(np.searchsorted(list(_SIC_DIVISIONS), np.nan_to_num(sic), side="right") - 1)


def _from_file(path: str, table: Table, end_rows: np.ndarray) -> tuple[pd.Categorical, list[str]]:
    rows = _read(path, table)
    notes = []
    if "date" in rows:
        rows["day"] = np.searchsorted(table.calendar, rows["date"].to_numpy("datetime64[D]"))
        rows = rows.sort_values("date")
    else:
        rows["day"] = np.int64(0)
        notes.append(f"{path} has no dates, so each stock has one sector throughout, which may be of a later time.")
    samples = pd.DataFrame({"stock": table.stock_of(end_rows), "day": table.index["day"][end_rows].astype(np.int64)})
    by_day = samples.sort_values("day", kind="stable")
    found = pd.merge_asof(by_day, rows[["stock", "day", "sector"]], on="day", by="stock").set_axis(by_day.index)
    return found["sector"].sort_index().fillna(UNKNOWN).array, notes


def _read(path: str, table: Table) -> pd.DataFrame:
    """A row for each stock of ours, or for each change: its `stock`, its `sector`, and perhaps its `date`."""
    known = names_in({"id": SIDE_FILE_ID_NAMES, **_NAMES})
    with side_header(path, "sectors", None, lambda name: simple_name(name) in known) as header:
        ids = id_columns(header)
        roles = _roles(header, ids)
        file = SideFile.read(header, [*ids, *roles.values()], None)
        rows = file.stocks(ids, table.ids)
        rows = rows[rows["stock"] != ABSENT]
        rows["sector"] = _sectors_in(file, roles).take(rows["row"])
        keys = ["stock"]
        if "date" in roles:
            rows["date"] = file.dates(roles["date"])[rows["row"]]
            keys.append("date")
        rows = rows.drop_duplicates([*keys, "sector"])
        repeated = rows["row"][rows.duplicated(keys)]
        if len(repeated):
            place = file.rows.place(repeated.iloc[0], roles.get("sector") or roles["sic"])
            raise UserError(
                f"{place}: this stock has two sectors. Keep one, or give each the date from which it holds."
            )
    return rows


def _roles(header: Header, ids: list[str]) -> Roles:
    roles = find_roles(header, ReadingOptions(), _NAMES)
    others = [name for name in header.names if name not in ids and name not in roles.values()]
    if not roles.keys() & {"sector", "sic"} and len(others) == 1:
        roles["sector"] = others[0]
    if not ids or not roles.keys() & {"sector", "sic"}:
        raise header.error("this is no file of sectors", "It needs the columns id and sector, and may have date.")
    return roles


def _sectors_in(file: SideFile, roles: Roles) -> pd.Categorical:
    """For each of its rows."""
    if "sector" not in roles:
        return _divisions(file.numbers(roles["sic"], LETTER_CODES))
    # As with dates, NA is a blank. As with ids, 10.0 is 10.
    vocabulary = Vocabulary(lambda cell: normalize_id(normalize_date(cell)))
    codes = vocabulary.encode(file.rows, roles["sector"], limit=MOST_SECTORS)
    if len(vocabulary.words) > MOST_SECTORS:
        raise file.header.error(f"{roles['sector']!r} has over {MOST_SECTORS} sectors", "Give broader ones.")
    return pd.Categorical([*vocabulary.words, UNKNOWN]).take(codes)  # a blank's code is -1, so it picks the last
