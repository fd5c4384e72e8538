"""Convert once. A table is built under a lock and renamed when complete, so a partial one is never used."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from stocklstm import console
from stocklstm.config.options import DataOptions
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.convert.pipeline import convert
from stocklstm.data.read.sources import Source, find_sources
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.table import Table
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.storage import short_hash, writing
from stocklstm.user_files import SAMPLE_NAME, data_name

_FIX = "Free some space, or choose another folder with --data.cache_dir."
# The code that decides what a table holds.
_CONVERTER_CODE = (
    "data/read/**/*.py",
    "data/convert/**/*.py",
    "data/table.py",
    "data/periods.py",
    "compat/reading*.py",
    "user_files.py",
)


def cached_table(options: DataOptions) -> Table | None:
    """The table, if the file as it is now has been converted with these options."""
    path = options.path or str(_built_in_sample(options.cache))
    return _whole_table(
        options.cache / f"{_prefix(path, options, None)}-{_hash_of_files(find_sources(path)[0], options)}"
    )


def load_table(options: DataOptions, trained_on: str | None = None) -> Table:
    path = options.path or str(_built_in_sample(options.cache))
    sources, skipped = find_sources(path)
    if skipped:
        console.warn(f"{path}: passed over what is empty or no table: {', '.join(skipped[:10])}.")
    # A folder is named by two hashes: of the path and the reading options, then of the files and of our own code.
    prefix, state = _prefix(path, options, trained_on), _hash_of_files(sources, options)
    folder = options.cache / f"{prefix}-{state}"
    if table := _whole_table(folder):
        return table
    with build_lock(options.cache / prefix), console.muted(False):
        if table := _whole_table(folder):  # the process that held the lock built it
            return table
        earlier = [old for old in options.cache.glob(f"{prefix}-*") if old.is_dir() and old.suffix != ".partial"]
        reason = "it has changed, or stocklstm has" if earlier else "first use"
        reason = "its cache is damaged" if folder in earlier else reason
        console.say(f"Converting {path} to Parquet ({reason}).")
        started = time.perf_counter()
        scratch = options.cache / f"{prefix}.partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            convert(path, sources, options, scratch, trained_on)
            if _hash_of_files(sources, options) != state:
                raise DataUnavailable(
                    f"{path}: it changed while it was read. Wait until it is written, then run again."
                )
            for old in earlier:
                shutil.rmtree(old, ignore_errors=True)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            pa.default_memory_pool().release_unused()
        console.say(f"Converted in {time.perf_counter() - started:.1f} s.")
    return Table.open(folder)


@contextmanager
def build_lock(target: Path) -> Iterator[None]:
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


def _prefix(path: str, options: DataOptions, trained_on: str | None) -> str:
    reading = [str(Path(path).expanduser().resolve()), options.changed_reading_options(), trained_on]
    return f"{data_name(path)}-{short_hash(reading)}"


def _whole_table(folder: Path) -> Table | None:
    try:
        return Table.open(folder)
    except (UserError, TypeError):
        return None


def _hash_of_files(sources: list[Source], options: DataOptions) -> str:
    sources = sources + [source for key, path in options.side_files for source in find_sources(path, key)[0]]
    stats = [(source.path.name, source.member or source.partition, source.path.stat()) for source in sources]
    files = [(name, member, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, member, stat in stats]
    return short_hash([files, list(BUILT_IN), _hash_of_converter()])


@cache
def _hash_of_converter() -> str:
    """Any change to the code that converts, such as a feature or a cleaning rule, makes each table stale."""
    package = Path(__file__).parents[2]
    files = sorted(file for pattern in _CONVERTER_CODE for file in package.glob(pattern))
    return short_hash([file.read_text(encoding="utf-8") for file in files])


def _built_in_sample(folder: Path) -> Path:
    path = folder / f"{SAMPLE_NAME}.csv"
    if not path.exists():
        with build_lock(path):
            if not path.exists():
                write_sample(path)
    return path
