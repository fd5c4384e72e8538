"""The cache of converted tables.

A table is built under a lock and renamed when complete, so a partial one is never used.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from stocklstm.common import console
from stocklstm.common.errors import DataUnavailable, UserError
from stocklstm.common.storage import short_hash, writing
from stocklstm.common.user_files import SAMPLE_NAME, data_name
from stocklstm.config.options import DataOptions
from stocklstm.data.synthetic.sample_files import write_sample
from stocklstm.ingest.conversion_job import Trained
from stocklstm.ingest.convert import convert
from stocklstm.ingest.features import BUILT_IN
from stocklstm.ingest.read.sources import Source, find_sources, side_sources
from stocklstm.ingest.relabel import LABEL_OPTIONS, can_relabel, relabel
from stocklstm.ingest.table import Table
from stocklstm.ingest.tail import Tail

_FIX = "Free some space, or choose another folder with --data.cache_dir."
# The code that decides what a table holds.
_CONVERTER_CODE = ("ingest/**/*.py", "config/options/reading.py", "config/side_files.py", "common/user_files.py")


def load_table(options: DataOptions, trained: Trained | None = None, tail: Tail | None = None) -> Table:
    """Return the table from the cache, converting the file first if need be.

    `trained` is given for a file that a checkpoint is to score. If the `tail` will do, and the cache lacks the whole
    table, only that is converted.
    """
    path = _data_path(options)
    sources, skipped = find_sources(path)
    if skipped:
        console.warn(f"{path}: passed over what is empty or no table: {', '.join(skipped[:10])}.")

    entry = _Entry.of(path, sources, options, trained)
    table = entry.whole_table()
    if tail and not table:
        entry = entry.of_tail(tail)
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
            reason = "as far back as these dates need" if tail else _reason_to_convert(entry)
            console.say(f"Converting {path} to Parquet ({reason}).")
            _build(entry, path, sources, options, lambda folder: convert(path, sources, options, folder, trained, tail))
            console.say(f"Converted in {time.perf_counter() - started:.1f} s.")
    return Table.open(entry.folder)


def cached_table(options: DataOptions) -> Table | None:
    """Return the table, if the file as it is now has been converted with these options."""
    path = _data_path(options)
    sources = find_sources(path).sources
    return _Entry.of(path, sources, options, trained=None).whole_table()


@dataclass(frozen=True)
class _Entry:
    """A table's place in the cache. Its folder is named `NAME-STATE`, and a new state replaces the earlier ones."""

    cache: Path
    name: str  # of the data, with a hash of its path and of the reading options
    state: str  # a hash of the files as they are now, and of the code that converts them
    family: str  # as `name`, less the options that change only labels. An empty file of this name is in the folder.
    dates: str = ""  # for a tail, a hash of its dates, which ends its state

    @classmethod
    def of(cls, path: str, sources: list[Source], options: DataOptions, trained: Trained | None) -> "_Entry":
        full_path = Path(path).expanduser().resolve()
        reading = options.changed_reading_options()
        if not options.has_classes:
            reading["target"] = "rank"  # all such targets are made from the same stored numbers
        apart_from_labels = {name: value for name, value in reading.items() if name not in LABEL_OPTIONS}
        name = f"{data_name(path)}-{short_hash([str(full_path), reading, trained])}"
        family = f"family-{short_hash([str(full_path), apart_from_labels, trained])}"
        return cls(options.cache, name, _hash_of_state(sources, options), family)

    def of_tail(self, tail: Tail) -> "_Entry":
        """Return the place of this table's tail. It has a name of its own, under which each day's replaces the last."""
        kind = f"_tail{short_hash(tail.length)}"
        dates = short_hash([tail.wanted.start, tail.wanted.end])
        return replace(self, name=self.name + kind, family=self.family + kind, dates=dates)

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.name}-{self.state}{self.dates}"

    def whole_table(self) -> Table | None:
        return _whole_table(self.folder)

    def tables_with_other_labels(self) -> list[Table]:
        """Return those that differ only in their labels. No tail is among them, as its folder ends in its dates."""
        marks = sorted(self.cache.glob(f"*-{self.state}/{self.family}"))
        tables = [_whole_table(mark.parent) for mark in marks]
        return [table for table in tables if table]

    def folders_of_any_state(self) -> list[Path]:
        return [path for path in self.cache.glob(f"{self.name}-*") if path.is_dir() and path.suffix != ".partial"]


def remove_table(folder: Path) -> None:
    """Remove a table's folder and the lock that it was built under."""
    shutil.rmtree(folder, ignore_errors=True)
    name, _, _state = folder.name.rpartition("-")
    _lock_file(folder.with_name(name)).unlink(missing_ok=True)


@contextmanager
def build_lock(target: Path) -> Iterator[None]:
    """Hold the lock that lets one process build `target`. The system frees it if the process is killed."""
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


def _whole_table(folder: Path) -> Table | None:
    """Open a table, or return None if it is missing or damaged."""
    try:
        return Table.open(folder)
    except (UserError, TypeError):
        return None


def _reason_to_convert(entry: _Entry) -> str:
    earlier = entry.folders_of_any_state()
    if entry.folder in earlier:
        return "its cache is damaged"
    if earlier:
        return "it has changed, or stocklstm has"
    return "first use"


def _relabel_and_link(table: Table, options: DataOptions, folder: Path) -> None:
    """Write a table with new labels, and link to its scalers and panels, which do not depend on the labels."""
    relabel(table, options, folder)
    for file in [*table.folder.glob("scaler-*.json"), *table.folder.glob("panel-*.bin")]:
        with suppress(OSError):  # without hard links, they are made again
            os.link(file, folder / file.name)


def _build(
    entry: _Entry, path: str, sources: list[Source], options: DataOptions, write_table: Callable[[Path], None]
) -> None:
    """Write a table in a scratch folder, and then put it in the place of the entry's earlier states."""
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
    files = [_state_of_file(source, file) for source in [*sources, *side_sources(options)] for file in source.files]
    return short_hash([files, list(BUILT_IN), _hash_of_converter()])


def _state_of_file(source: Source, file: Path) -> tuple[object, ...]:
    """Return a file's name, size and change times, which show whether it has changed.

    Hashing the content would take as long as reading it. ctime shows a change that keeps the size and mtime.
    """
    stat = file.stat()
    name = file.relative_to(source.path.parent).as_posix()
    return name, source.member or source.partition, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@cache
def _hash_of_converter() -> str:
    """Hash the code that converts, so that a change to a feature or a cleaning rule makes each table stale."""
    package = Path(__file__).parents[1]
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
