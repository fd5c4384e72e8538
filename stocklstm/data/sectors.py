"""Each sample's sector, from the file of `--sectors` or from the data's SIC codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.config.side_files import Entry, SideOptions, path_of
from stocklstm.data.convert.column_names import BASIC_NAMES, SIC_NAMES
from stocklstm.data.convert.roles import Roles
from stocklstm.data.convert.side_files.reader import SideReader, known_names
from stocklstm.data.convert.side_files.side_file import SideFile
from stocklstm.data.convert.staging.cells import LETTER_CODES
from stocklstm.data.read.header import Header
from stocklstm.data.read.ids import ABSENT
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


def find_sectors(entry: Entry | None, table: Table, end_rows: np.ndarray, are_needed: bool) -> Sectors | None:
    """The sectors of the windows that end on these rows. None if there is no file, and the data has no SIC codes."""
    path = path_of(entry) if entry else None
    sic = None if path else table.traits(end_rows, ["sic"]).get("sic")
    if entry:
        names, notes = _from_file(SideReader(SideOptions.of("sectors", entry)), table, end_rows)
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


def _from_file(reader: SideReader, table: Table, end_rows: np.ndarray) -> tuple[pd.Categorical, list[str]]:
    rows = _read(reader, table)
    path = reader.options.path
    notes = reader.warnings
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


def _read(reader: SideReader, table: Table) -> pd.DataFrame:
    """A row for each stock of ours, or for each change: its `stock`, its `sector`, and perhaps its `date`."""
    with reader.header(known_names(_NAMES)) as header:
        ids = reader.ids(header)
        roles = _roles(reader, header, ids)
        file = reader.read(header, [*ids, *roles.values()])
        rows = file.stocks(ids, table.ids)
        rows = rows[rows["stock"] != ABSENT]
        rows["sector"] = _sectors_in(file, roles).take(rows["row"])
        keys = ["stock"]
        if "date" in roles:
            rows["date"] = file.dates(roles["date"])[rows["row"]]
            keys.append("date")
        rows = rows.drop_duplicates([*keys, "sector"])
        repeated = rows["row"][rows.duplicated(keys, keep=False)].groupby([rows[key] for key in keys])
        for _, pair in repeated:
            raise file.conflict(
                pair.iloc[0], pair.iloc[1], "another sector has the same stock", [*ids, *roles.values()]
            )
    return rows


def _roles(reader: SideReader, header: Header, ids: list[str]) -> Roles:
    roles = reader.roles(header, _NAMES)
    others = [name for name in header.names if name not in ids and name not in roles.values()]
    if not roles.keys() & {"sector", "sic"} and len(others) == 1:
        roles["sector"] = others[0]
    if not ids or not roles.keys() & {"sector", "sic"}:
        raise reader.missing_columns(header, "file of sectors", ids, roles, ["sector"])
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
