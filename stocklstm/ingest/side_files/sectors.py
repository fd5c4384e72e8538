"""Each sample's sector, from the file of `--sectors` or from the data's SIC codes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.side_files import Entry, SideOptions, path_of
from stocklstm.ingest.column_names import BASIC_NAMES, SIC_NAMES, Roles, header_codes, simple_name
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.read.vocabulary import ABSENT, Vocabulary, normalize_date, normalize_id
from stocklstm.ingest.sic import UNKNOWN, divisions
from stocklstm.ingest.side_files.side_file import SideFile
from stocklstm.ingest.side_files.side_reader import SideReader, known_names
from stocklstm.ingest.staging.cells import LETTER_CODES
from stocklstm.ingest.table import Table

MOST_SECTORS = 500
_NAMES = {
    "sector": "sector gicssector gsector sectorname industry gicsindustry gind industryname",
    **SIC_NAMES,
    "date": f"{BASIC_NAMES['date']} start startdate from namedt yyyymm month",
}


@dataclass(frozen=True)
class Sectors:
    """Each sample's sector, and where it came from."""

    of_samples: pd.Categorical
    source: str  # in words
    notes: list[str]
    doubts: list[str]  # about an answer that is ranked within these sectors


def find_sectors(entry: Entry | None, table: Table, end_rows: np.ndarray, are_needed: bool) -> Sectors | None:
    """Return the sectors of the windows that end on these rows, or None without a file or SIC codes."""
    path = path_of(entry) if entry else None
    sic = None if path else table.traits(end_rows, ["sic"]).get("sic")
    if entry:
        names, notes, doubts = _from_file(SideReader(SideOptions.of("sectors", entry)), table, end_rows)
    elif sic is not None:
        names, notes, doubts = divisions(sic), [], []
    elif are_needed:
        cause = "--neutral needs sectors, and it has no SICCD (HSICCD and Compustat's sic are today's codes)"
        raise UserError(f"{table.source}: {cause}. Add --sectors=FILE.")
    else:
        return None
    unknown_share = np.mean(names == UNKNOWN)
    if unknown_share and (path or are_needed):
        notes.append(f'{unknown_share:.1%} of the samples have no sector. They count as one, "{UNKNOWN}".')
    return Sectors(names, path or "the divisions of the data's SIC codes", notes, doubts)


def _from_file(reader: SideReader, table: Table, end_rows: np.ndarray) -> tuple[pd.Categorical, list[str], list[str]]:
    """Return the sectors, the notes on reading them, and the doubts."""
    rows, todays_column = _read(reader, table)
    path = reader.options.path
    doubts = []
    if todays_column:
        doubts.append(
            f"{todays_column!r} in {path} is each stock's sector of today, which may not be that of the past."
        )
    elif "date" not in rows:
        doubts.append(f"{path} has no dates, so each stock has one sector throughout, which may be of a later time.")
    if "date" in rows:
        rows["day"] = np.searchsorted(table.calendar, rows["date"].to_numpy("datetime64[D]"))
        rows = rows.sort_values("date")
    else:
        rows["day"] = np.int64(0)
    samples = pd.DataFrame({"stock": table.stock_of(end_rows), "day": table.index["day"][end_rows].astype(np.int64)})
    by_day = samples.sort_values("day", kind="stable")
    found = pd.merge_asof(by_day, rows[["stock", "day", "sector"]], on="day", by="stock").set_axis(by_day.index)
    return found["sector"].sort_index().fillna(UNKNOWN).array, reader.warnings, doubts


def _read(reader: SideReader, table: Table) -> tuple[pd.DataFrame, str | None]:
    """Return a row for each stock of ours, or for each change: its `stock`, its `sector`, and perhaps its `date`.

    Return the sector's column too, if it is a header code. One that changes over time comes from a history.
    """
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
    column = roles.get("sector") or roles["sic"]
    ever_changes = rows.groupby("stock")["sector"].nunique().max() > 1
    return rows, column if column in header_codes(header) and not ever_changes else None


def _roles(reader: SideReader, header: Header, ids: list[str]) -> Roles:
    roles = reader.roles(header, _NAMES)
    others = [name for name in header.names if name not in ids and name not in roles.values()]
    todays = [name for name in others if simple_name(name) == "hsiccd"]
    if not roles.keys() & {"sector", "sic"} and todays:
        option = reader.written_with("columns", reader.options.roles | {"sic": todays[0]})
        fix = f"Export SICCD with its dates, or take the doubt on with {option}"
        raise UserError(f"{header.source}: {todays[0]!r} is today's code, and may not group the past. {fix}")
    if not roles.keys() & {"sector", "sic"} and len(others) == 1:
        roles["sector"] = others[0]
    if not ids or not roles.keys() & {"sector", "sic"}:
        raise reader.missing_columns(header, "file of sectors", ids, roles, ["sector"])
    return roles


def _sectors_in(file: SideFile, roles: Roles) -> pd.Categorical:
    """Return the sector of each of the file's rows."""
    if "sector" not in roles:
        return divisions(file.numbers(roles["sic"], LETTER_CODES))
    # As with dates, NA is a blank. As with ids, 10.0 is 10.
    vocabulary = Vocabulary(lambda cell: normalize_id(normalize_date(cell)))
    codes = vocabulary.encode(file.rows, roles["sector"], limit=MOST_SECTORS)
    if len(vocabulary.words) > MOST_SECTORS:
        raise file.header.error(f"{roles['sector']!r} has over {MOST_SECTORS} sectors", "Give broader ones.")
    return pd.Categorical([*vocabulary.words, UNKNOWN]).take(codes)  # a blank's code is -1, so it picks the last
