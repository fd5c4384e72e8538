"""Keep a DataFrame as a file in the cache."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common.errors import UserError
from stocklstm.common.storage import read_json, write_bytes
from stocklstm.data.cache import build_lock, remove_table
from stocklstm.ingest.table import FACTS

DISPOSABLE_COPIES_KEPT = 3
ATTRIBUTE = "stocklstm"  # our key in a DataFrame's `attrs`. Only this one goes into the copy.
PANDAS_ATTRIBUTES = b"PANDAS_ATTRS"  # where pandas keeps `attrs` in a Parquet file
_DISPOSABLE = "disposable"  # an empty file beside a copy that no run needs


def store_frame(frame: pd.DataFrame, cache: Path, keep: bool = True) -> str:
    """Save a DataFrame as a file named after its content, so that runs on it resume and report like any other.

    A run needs its copy for good. Without `keep`, as for a prediction, only the latest few stay.
    """
    content = _as_parquet(_with_index_as_columns(pd.DataFrame(frame)), frame.attrs.get(ATTRIBUTE))
    digest = hashlib.sha256(content).hexdigest()[:16]
    path = cache / "frames" / digest / "dataframe.parquet"
    marker = path.with_name(_DISPOSABLE)
    with build_lock(cache / "frames"):
        is_kept_for_a_run = path.exists() and not marker.exists()
        if keep:
            marker.unlink(missing_ok=True)
        elif not is_kept_for_a_run:
            write_bytes(marker, b"")  # the marker's time says when the copy was last used
        if not path.exists():
            write_bytes(path, content)
        _remove_old_copies(cache)
    return str(path)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Put the index's levels before the columns. One that has no name, or that a column repeats, is left out."""
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    folded_names = {str(name).casefold() for name in frame.columns}
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    for level in reversed(levels):
        name = _name_of_level(level, levels, folded_names)
        if name and name not in frame.columns:
            frame.insert(0, name, level.array)
    return frame


def _name_of_level(level: pd.Index, levels: list[pd.Index], folded_column_names: set[str]) -> str | None:
    """Return a level's name. One without a name is the date if it holds dates, and the id if it is beside them."""
    if level.name is not None:
        return str(level.name)
    if _holds_dates(level):
        role = "date"
    elif len(levels) == 2 and any(_holds_dates(each) for each in levels):
        role = "id"
    else:
        return None  # it only numbers the rows
    return None if role in folded_column_names else role


def _holds_dates(level: pd.Index) -> bool:
    return isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) or level.inferred_type == "date"


def _as_parquet(frame: pd.DataFrame, attribute: object) -> pa.Buffer:
    columns = {}
    for name, column in frame.items():
        if name in columns:
            raise UserError(f"The DataFrame has two columns named {name!r}. Rename or drop one.")
        try:
            columns[name] = _as_arrow(column)
        except (pa.ArrowException, TypeError, ValueError) as error:
            fix = "Change its type, or drop it."
            raise UserError(f"The DataFrame's column {name!r} ({column.dtype}) cannot be stored. {fix}") from error
    content = pa.BufferOutputStream()
    metadata = {PANDAS_ATTRIBUTES: json.dumps({ATTRIBUTE: attribute}, default=str)} if attribute else None
    pq.write_table(pa.table(columns, metadata=metadata), content, use_dictionary=False, compression="none")
    return content.getvalue()


def _as_arrow(column: pd.Series) -> pa.Array:
    """Convert a column. Numbers and times stay as they are, and all else becomes text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp(how="end")
    is_number_or_time = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
    if not is_number_or_time:
        column = column.astype(object).astype("string")
    return pa.array(column, from_pandas=True)


def _remove_old_copies(cache: Path) -> None:
    markers = cache.glob(f"frames/*/{_DISPOSABLE}")
    newest_first = sorted(markers, key=lambda marker: marker.stat().st_mtime_ns, reverse=True)
    for marker in newest_first[DISPOSABLE_COPIES_KEPT:]:
        copy_folder = marker.parent
        for table_folder in _tables_made_from(copy_folder, cache):
            remove_table(table_folder)
        shutil.rmtree(copy_folder, ignore_errors=True)


def _tables_made_from(copy_folder: Path, cache: Path) -> list[Path]:
    folders = []
    for facts in cache.glob(f"dataframe-*/{FACTS}"):
        try:
            source = Path(read_json(facts, "table")["source"])
        except UserError:  # damaged, so there is no telling where it came from
            continue
        if source.parent.name == copy_folder.name:
            folders.append(facts.parent)
    return folders
