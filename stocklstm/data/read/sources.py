"""Find the files behind `data.path`, and open them whatever they are packed in."""

import glob
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import xopen

from stocklstm import console
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.storage import read_bytes
from stocklstm.user_files import BACKSLASH_ADVICE, TABLE_SUFFIXES, detect_encoding, is_of_another_system, table_stem

_GZIP_ERRORS = [library.error for library in (zlib, xopen.isal_zlib, xopen.zlib_ng) if library]
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, *_GZIP_ERRORS)
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive
_WORKBOOK_MEMBERS = ("[Content_Types].xml", "mimetype")
_IGNORED_PREFIXES = (".", "~$", "_SUCCESS")  # hidden files, Excel's locks and Spark's marker
_DOCUMENT = re.compile(r"(?i).*\[DES\].*\.txt|(read.?me|licen[cs]e).*\.txt")  # CSMAR's downloads have the first
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Source:
    """One table: a file, or a member of a zip archive."""

    path: Path
    size: int
    member: str | None = None
    partition: tuple[tuple[str, str], ...] = ()  # from folders named as Hive names them, such as ticker=AAPL
    copy_of: "Source | None" = None  # what the user knows it as, if `path` is an unpacked copy

    def __str__(self) -> str:
        if self.copy_of:
            return str(self.copy_of)
        if self.member:
            return f"{self.path}:{self.member}"
        return str(self.path)

    @property
    def stem(self) -> str:
        """The name without its endings, which names the stock if no column does."""
        if self.copy_of:
            return self.copy_of.stem
        if self.member:
            return table_stem(PurePosixPath(self.member).name)
        return table_stem(self.path.name)

    def first_bytes(self) -> bytes:
        with self.open() as (stream, _):
            return stream.read(16)

    @contextmanager
    def open(self) -> Iterator[tuple[BinaryIO, Callable[[], int]]]:
        """The decompressed bytes, and a function that tells how much of `size` has been read."""
        with ExitStack() as stack:
            stored = self._open_stored(stack)
            try:
                stream = stack.enter_context(xopen.xopen(stored, "rb", threads=0))
                yield stream, stored.tell
            except _DAMAGE as error:
                cause = f"the file is cut short or damaged ({error})"
                raise UserError(f"{self}: {cause}. Download or copy it again.") from error

    def encoding(self) -> str:
        """Judged from the first megabyte that is not plain ASCII, which may come late in the file."""
        with self.open() as (stream, _):
            samples = console.progress("Checking the encoding", None, " MB", iterable=_samples(stream), delay=2)
            # UTF-16 of plain letters passes for ASCII, but its zero bytes give it away.
            not_plain = (sample for sample in samples if not sample.isascii() or b"\0" in sample)
            return detect_encoding(next(not_plain, b""))

    def _open_stored(self, stack: ExitStack) -> Any:
        """The file or the member with its name blanked, so that xopen tells the compression from the content.

        A name may mislead: browsers unpack a .gz file and keep its name.
        """
        if not self.member:
            file: Any = stack.enter_context(self.path.open("rb"))
            file.raw.name = ""
            return file
        try:
            archive = stack.enter_context(zipfile.ZipFile(self.path))
            member: Any = stack.enter_context(archive.open(self.member))
        except (RuntimeError, NotImplementedError) as error:  # a password, or an unusual compression
            raise UserError(f"{self}: cannot unpack it: {error}. Unzip it first.") from error
        member.name = ""
        return member


def _samples(stream: BinaryIO) -> Iterator[bytes]:
    """The stream by the megabyte. A sample runs on until its last bytes are ASCII, so as to cut no character in two."""
    while sample := stream.read(_SAMPLE_BYTES):
        while not sample[-4:].isascii() and len(sample) < 2 * _SAMPLE_BYTES:
            more = stream.read(1024)
            if not more:
                break
            sample += more
        yield sample


class FoundSources(NamedTuple):
    sources: list[Source]
    skipped: list[str]  # the names of the files that were passed over


def find_sources(pattern: str, option: str = "data.path") -> FoundSources:
    """The tables in a file, folder or glob. `option` is the one that gave the pattern, for errors."""
    files, skipped = _find_files(pattern, option)
    sources = []
    for file in files:
        found = _tables_in_file(file)
        sources += found.sources
        skipped += found.skipped

    # Dumps with a file for each ticker have empty ones. If all are empty, reading the first gives the error.
    filled = [source for source in sources if source.size]
    if not filled:
        return FoundSources(sources, skipped)
    empty = [Path(str(source)).name for source in sources if not source.size]
    return FoundSources(filled, skipped + empty)


def _find_files(pattern: str, option: str) -> tuple[list[Path], list[str]]:
    """The files to read, and the names of a folder's other entries."""
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path], []
    if path.is_dir():
        entries = list(_entries_in_folder(path))
        files = [entry for entry in entries if _is_named_as_a_table(entry.name) and entry.is_file()]
        if not files:
            cause = "the folder holds no CSV, Parquet or other table"
            raise DataUnavailable(f"{pattern}: {cause}. For subfolders, give a glob.")
        tables = set(files)
        return files, [entry.name for entry in entries if entry not in tables]
    if path.exists():
        raise UserError(f"{pattern}: a pipe or device cannot be read twice. Save it to a file first.")

    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    files = [file for file in sorted(map(Path, matches)) if file.is_file()]
    if not files:
        raise DataUnavailable(_no_such_file(pattern, option))
    return files, []


def _no_such_file(pattern: str, option: str) -> str:
    if is_of_another_system(pattern):
        return f"{pattern}: no such file, since that is a path on Windows. Give its place here with --{option}."
    if re.search(r"[\x00-\x1f]", pattern):  # as "data\new.csv" becomes in YAML
        return f"{pattern!r}: no such file. Check --{option}. {BACKSLASH_ADVICE}"
    return f"{pattern}: no such file. Check --{option}; it is relative to {Path.cwd()}."


def _entries_in_folder(folder: Path) -> Iterator[Path]:
    """Of the subfolders, only partitions such as ticker=AAPL are entered."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(_IGNORED_PREFIXES):
            continue
        if "=" in path.name and path.is_dir():
            yield from _entries_in_folder(path)
        else:
            yield path


def _is_named_as_a_table(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES) and not _DOCUMENT.fullmatch(PurePosixPath(name).name)


def _partition(file: Path) -> tuple[tuple[str, str], ...]:
    """The keys and values in the names of the folders just above the file, from the innermost outwards."""
    pairs = []
    for folder in reversed(file.parent.parts):
        if "=" not in folder:
            break
        key, _, value = folder.partition("=")
        pairs.append((unquote(key), unquote(value)))
    return tuple(pairs)


def _tables_in_file(file: Path) -> FoundSources:
    if read_bytes(file, 4).startswith(_ZIP_SIGNATURES):
        members = _members(file)
        is_workbook = any(member.filename in _WORKBOOK_MEMBERS for member in members)
        if not is_workbook:
            return _tables_in_archive(file, members)
    whole_file = Source(file, file.stat().st_size, partition=_partition(file))
    return FoundSources([whole_file], [])


def _members(file: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile as error:
        raise UserError(f"{file}: the zip archive is cut short or damaged. Download it again.") from error
    return sorted(members, key=lambda member: member.filename)


def _tables_in_archive(file: Path, members: list[zipfile.ZipInfo]) -> FoundSources:
    visible = [member for member in members if not PurePosixPath(member.filename).name.startswith(".")]
    sources = []
    skipped = []
    for member in visible:
        if len(visible) == 1 or _is_named_as_a_table(member.filename):  # a lone member is the table, whatever its name
            sources.append(Source(file, member.file_size, member.filename))
        else:
            skipped.append(member.filename)
    if not sources:
        raise UserError(f"{file}: the zip archive holds no CSV or other table. Check the path.")
    return FoundSources(sources, skipped)
