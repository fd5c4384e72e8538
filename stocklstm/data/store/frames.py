"""Keep a DataFrame as a file in the cache."""

import hashlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.store.cache import build_lock
from stocklstm.errors import UserError
from stocklstm.storage import write_bytes


def store_frame(frame: pd.DataFrame, cache: Path) -> str:
    """Save a DataFrame as a file named after its content, so that runs on it resume and report like any other."""
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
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
        if not path.exists():
            write_bytes(path, data)
    return str(path)


def _as_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp(how="end")
    plain = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
    return pa.array(column if plain else column.astype(object).astype("string"), from_pandas=True)
