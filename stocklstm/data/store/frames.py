"""Keep a DataFrame as a file in the cache."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.store.cache import build_lock
from stocklstm.data.table import FACTS
from stocklstm.errors import UserError
from stocklstm.storage import read_json, write_bytes

DISPOSABLE_COPIES_KEPT = 3
_DISPOSABLE = "disposable"  # an empty file beside a copy that no run needs


def store_frame(frame: pd.DataFrame, cache: Path, keep: bool = True) -> str:
    """Save a DataFrame as a file named after its content, so that runs on it resume and report like any other.

    A run needs its copy for good. Without `keep`, as for a prediction, only the latest few stay.
    """
    frame = _with_index_as_columns(pd.DataFrame(frame))
    columns = {}
    for position, name in enumerate(map(str, frame.columns)):
        if name in columns:
            raise UserError(f"The DataFrame has two columns named {name!r}. Rename or drop one.")
        column = frame.iloc[:, position]
        try:
            columns[name] = _as_arrow(column)
        except (pa.ArrowException, TypeError, ValueError) as error:
            fix = "Change its type, or drop it."
            raise UserError(f"The DataFrame's column {name!r} ({column.dtype}) cannot be stored. {fix}") from error
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), content, use_dictionary=False, compression="none")
    data = content.getvalue()
    path = cache / "frames" / hashlib.sha256(data).hexdigest()[:16] / "dataframe.parquet"
    with build_lock(cache / "frames"):
        marker = path.with_name(_DISPOSABLE)
        if keep:
            marker.unlink(missing_ok=True)
        elif marker.exists() or not path.exists():
            write_bytes(marker, b"")
        if not path.exists():
            write_bytes(path, data)
        _remove_old_copies(cache)
    return str(path)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A level without a name is the date if it holds dates, and the id if it stands beside them. Others number rows."""
    levels = [frame.index.get_level_values(i) for i in range(frame.index.nlevels)]
    dated = [isinstance(level, pd.DatetimeIndex | pd.PeriodIndex) or level.inferred_type == "date" for level in levels]
    present = {str(name).casefold() for name in frame.columns}
    frame = frame.set_axis([*map(str, frame.columns)], axis=1)
    for level, is_date in reversed(list(zip(levels, dated, strict=True))):
        guess = "date" if is_date else "id" if any(dated) and len(levels) == 2 else None
        name = str(level.name) if level.name is not None else None if guess in present else guess
        if name and name not in frame.columns:
            frame.insert(0, name, level.array)
    return frame


def _remove_old_copies(cache: Path) -> None:
    newest_first = sorted(cache.glob(f"frames/*/{_DISPOSABLE}"), key=lambda marker: -marker.stat().st_mtime_ns)
    for copy in (marker.parent for marker in newest_first[DISPOSABLE_COPIES_KEPT:]):
        for facts in cache.glob(f"dataframe-*/{FACTS}"):
            with suppress(UserError):
                if Path(read_json(facts, "table")["source"]).parent.name == copy.name:
                    shutil.rmtree(facts.parent, ignore_errors=True)
                    (cache / f".{facts.parent.name.rpartition('-')[0]}.lock").unlink(missing_ok=True)
        shutil.rmtree(copy, ignore_errors=True)


def _as_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp(how="end")
    plain = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
    return pa.array(column if plain else column.astype(object).astype("string"), from_pandas=True)
