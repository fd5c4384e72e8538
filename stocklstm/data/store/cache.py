"""Convert once. A table is built under a lock and renamed when complete, so a partial one is never used."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from stocklstm import console
from stocklstm.config.options import DataOptions
from stocklstm.data.convert.features import BUILT_IN
from stocklstm.data.convert.pipeline import Trained, convert
from stocklstm.data.convert.relabel import LABEL_OPTIONS, can_relabel, relabel
from stocklstm.data.read.sources import Source, find_sources
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.table import Table
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.objectives import target_named
from stocklstm.storage import short_hash, writing
from stocklstm.user_files import SAMPLE_NAME, data_name

_FIX = "Free some space, or choose another folder with --data.cache_dir."
# The code that decides what a table holds.
_CONVERTER_CODE = (
    "data/read/**/*.py",
    "data/convert/**/*.py",
    "data/external_sort.py",
    "data/table.py",
    "data/periods.py",
    "compat/reading*.py",
    "config/side_files.py",
    "user_files.py",
)


@dataclass(frozen=True)
class _Entry:
    """A table's place in the cache. Its folder is named `NAME-STATE`, and a new state replaces the earlier ones."""

    cache: Path
    name: str  # of the data, with a hash of its path and of the reading options
    state: str  # a hash of the files as they are now, and of the code that converts them
    family: str  # as `name`, less the options that change only labels. An empty file of this name is in the folder.

    @classmethod
    def of(cls, path: str, sources: list[Source], options: DataOptions, trained: Trained | None) -> "_Entry":
        full_path = Path(path).expanduser().resolve()
        reading = options.changed_reading_options()
        if not target_named(options.target).has_classes:
            reading["target"] = "rank"  # all such targets are made from the same stored numbers
        apart_from_labels = {name: value for name, value in reading.items() if name not in LABEL_OPTIONS}
        name = f"{data_name(path)}-{short_hash([str(full_path), reading, trained])}"
        family = f"family-{short_hash([str(full_path), apart_from_labels, trained])}"
        return cls(options.cache, name, _hash_of_state(sources, options), family)

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.name}-{self.state}"

    def whole_table(self) -> Table | None:
        return _whole_table(self.folder)

    def tables_with_other_labels(self) -> list[Table]:
        marks = sorted(self.cache.glob(f"*-{self.state}/{self.family}"))
        tables = [_whole_table(mark.parent) for mark in marks]
        return [table for table in tables if table]

    def folders_of_any_state(self) -> list[Path]:
        return [path for path in self.cache.glob(f"{self.name}-*") if path.is_dir() and path.suffix != ".partial"]


def _whole_table(folder: Path) -> Table | None:
    """None if the table is missing or damaged."""
    try:
        return Table.open(folder)
    except (UserError, TypeError):
        return None


def cached_table(options: DataOptions) -> Table | None:
    """The table, if the file as it is now has been converted with these options."""
    path = _data_path(options)
    sources = find_sources(path).sources
    return _Entry.of(path, sources, options, trained=None).whole_table()


def load_table(options: DataOptions, trained: Trained | None = None) -> Table:
    """The table from the cache, converted first if need be.

    `trained` is given for a file that a checkpoint is to score.
    """
    path = _data_path(options)
    sources, skipped = find_sources(path)
    if skipped:
        console.warn(f"{path}: passed over what is empty or no table: {', '.join(skipped[:10])}.")

    entry = _Entry.of(path, sources, options, trained)
    table = entry.whole_table()
    if table:
        return table
    with build_lock(options.cache / entry.name), console.muted(False):
        table = entry.whole_table()  # another process may have built it while this one waited for the lock
        if table:
            return table
        started = time.perf_counter()
        similar = [table for table in entry.tables_with_other_labels() if can_relabel(table, options)]
        if similar:
            console.say(f"Making new labels for {path}, whose features are in the cache.")
            _build(entry, path, sources, options, partial(_relabel_and_link, similar[0], options))
            console.say(f"Labelled in {time.perf_counter() - started:.1f} s.")
        else:
            console.say(f"Converting {path} to Parquet ({_reason_to_convert(entry)}).")
            _build(entry, path, sources, options, lambda folder: convert(path, sources, options, folder, trained))
            console.say(f"Converted in {time.perf_counter() - started:.1f} s.")
    return Table.open(entry.folder)


def remove_table(folder: Path) -> None:
    """Remove a table's folder and the lock that it was built under."""
    shutil.rmtree(folder, ignore_errors=True)
    name, _, _state = folder.name.rpartition("-")
    _lock_file(folder.with_name(name)).unlink(missing_ok=True)


@contextmanager
def build_lock(target: Path) -> Iterator[None]:
    """Be the only process that builds `target`. The system frees the lock if this one is killed."""
    with writing(target.parent, _FIX):
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(_lock_file(target))
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            console.say("Waiting for another process that is preparing the same data.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _lock_file(target: Path) -> Path:
    return target.with_name(f".{target.name}.lock")


def _reason_to_convert(entry: _Entry) -> str:
    earlier = entry.folders_of_any_state()
    if entry.folder in earlier:
        return "its cache is damaged"
    if earlier:
        return "it has changed, or stocklstm has"
    return "first use"


def _relabel_and_link(table: Table, options: DataOptions, folder: Path) -> None:
    """Scalers and panels do not depend on the labels, so both tables share them."""
    relabel(table, options, folder)
    for file in [*table.folder.glob("scaler-*.json"), *table.folder.glob("panel-*.bin")]:
        with suppress(OSError):  # without hard links, they are made again
            os.link(file, folder / file.name)


def _build(
    entry: _Entry, path: str, sources: list[Source], options: DataOptions, write_table: Callable[[Path], None]
) -> None:
    scratch = entry.cache / f"{entry.name}.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        write_table(scratch)
        (scratch / entry.family).touch()
        if _hash_of_state(sources, options) != entry.state:
            raise DataUnavailable(f"{path}: it changed while it was read. Wait until it is written, then run again.")
        for folder in entry.folders_of_any_state():
            shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(entry.folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        pa.default_memory_pool().release_unused()


def _hash_of_state(sources: list[Source], options: DataOptions) -> str:
    all_sources = list(sources)
    for option, path in options.side_files:
        all_sources += find_sources(path, option).sources
    files = [_state_of_file(source) for source in all_sources]
    return short_hash([files, list(BUILT_IN), _hash_of_converter()])


def _state_of_file(source: Source) -> tuple[object, ...]:
    """Hashing the content would take as long as reading it. ctime shows a change that keeps the size and mtime."""
    stat = source.path.stat()
    return source.path.name, source.member or source.partition, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@cache
def _hash_of_converter() -> str:
    """Any change to the code that converts, such as a feature or a cleaning rule, makes each table stale."""
    package = Path(__file__).parents[2]
    files = sorted(file for pattern in _CONVERTER_CODE for file in package.glob(pattern))
    return short_hash([file.read_text(encoding="utf-8") for file in files])


def _data_path(options: DataOptions) -> str:
    return options.path or str(_built_in_sample(options.cache))


def _built_in_sample(folder: Path) -> Path:
    path = folder / f"{SAMPLE_NAME}.csv"
    if not path.exists():
        with build_lock(path):
            if not path.exists():  # another process may have written it meanwhile
                write_sample(path)
    return path
