"""Convert once. A table is built under a lock and renamed when whole, so half of one is never used."""

import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from stocklstm import console
from stocklstm.data.convert import convert
from stocklstm.data.options import DataOptions
from stocklstm.data.reading.sources import Source, find_sources, table_stem
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.table import TABLE_VERSION, Table
from stocklstm.errors import UserError
from stocklstm.storage import atomic_file, short_hash, writing

# Raise it when conversion gives other content for the same file, so that old tables are rebuilt.
CONVERTER_REVISION = 1
SAMPLE_NAME = "synthetic_sample"
_FIX = "Free some space, or choose another folder with --data.cache_dir."


def load_table(options: DataOptions, trained_on: str | None = None) -> Table:
    path = options.path or str(_built_in_sample(options.cache))
    sources, skipped = find_sources(path)
    if skipped:
        console.warn(f"{path}: passed over what is not CSV, TSV or Parquet: {', '.join(skipped[:10])}.")
    # The family is the file and how it is read. The last part is the state of the file.
    reading = {key: value for key, value in options.reading().items() if value != getattr(DataOptions, key)}
    family = f"{data_name(path)}-{short_hash([str(Path(path).expanduser().resolve()), reading, trained_on])}"
    state = _state(sources)
    folder = options.cache / f"{family}-{state}"
    if table := _whole_table(folder):
        return table
    with building(options.cache / family), console.unmuted():
        if table := _whole_table(folder):  # the process that held the lock built it
            return table
        earlier = [old for old in options.cache.glob(f"{family}-*") if old.is_dir() and old.suffix != ".partial"]
        reason = "its cache is damaged" if folder in earlier else "it has changed" if earlier else "first use"
        console.say(f"Converting {path} to Parquet ({reason}).")
        started = time.perf_counter()
        scratch = options.cache / f"{family}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            convert(path, sources, options, scratch, trained_on)
            if _state(sources) != state:
                raise UserError(f"{path}: it changed while it was read. Wait until it is written, then run again.")
            for old in earlier:
                shutil.rmtree(old, ignore_errors=True)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            pa.default_memory_pool().release_unused()
        console.say(f"Converted in {time.perf_counter() - started:.1f} s.")
    return Table.open(folder)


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
            raise UserError(
                f"The DataFrame's column {name!r} ({column.dtype}) cannot be stored. Change its type, or drop it."
            ) from error
    content = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), content, use_dictionary=False, compression="none")
    data = content.getvalue()
    path = cache / "frames" / hashlib.sha256(data).hexdigest()[:16] / "dataframe.parquet"
    with building(cache / "frames"):
        if not path.exists():
            with atomic_file(path) as file:
                file.write(data)
    return str(path)


def data_name(path: str | None) -> str:
    """A short name for the data that is safe in a file name."""
    if not path:
        return SAMPLE_NAME
    whole = Path(path).expanduser().resolve()
    return re.sub(r"[^\w.-]+", "_", table_stem(whole.name)).strip("_.")[:60] or "data"


@contextmanager
def building(target: Path) -> Iterator[None]:
    """Be the only process that builds `target`. The system frees the lock if this one is killed."""
    with writing(target.parent, _FIX):
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(target.with_name(f".{target.name}.lock"))
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            console.say("Waiting for another process that is preparing the same data.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _as_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp(how="end")
    plain = pd.api.types.is_numeric_dtype(column) or pd.api.types.is_datetime64_any_dtype(column)
    return pa.array(column if plain else column.astype(object).astype("string"), from_pandas=True)


def _whole_table(folder: Path) -> Table | None:
    try:
        return Table.open(folder)
    except (UserError, TypeError):
        return None


def _state(sources: list[Source]) -> str:
    stats = [(source.path.name, source.member, source.path.stat()) for source in sources]
    files = [(name, member, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, member, stat in stats]
    return short_hash([files, TABLE_VERSION, CONVERTER_REVISION])


def _built_in_sample(cache: Path) -> Path:
    path = cache / f"{SAMPLE_NAME}.csv"
    if not path.exists():
        with building(path):
            if not path.exists():
                write_sample(path)
    return path
