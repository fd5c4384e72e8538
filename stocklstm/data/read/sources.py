"""Find the files behind `data.path`, and open them whatever they are packed in."""

import glob
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import unquote

import xopen

from stocklstm import console
from stocklstm.errors import DataUnavailable, UserError
from stocklstm.storage import read_bytes
from stocklstm.user_files import TABLE_SUFFIXES, detect_encoding, table_stem

_GZIP_ERRORS = [library.error for library in (zlib, xopen.isal_zlib, xopen.zlib_ng) if library]
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, *_GZIP_ERRORS)


@dataclass(frozen=True)
class Source:
    """One table: a file, or a member of a zip archive."""

    path: Path
    size: int
    member: str | None = None
    partition: tuple[tuple[str, str], ...] = ()  # from folders named as Hive names them, such as ticker=AAPL
    copy_of: "Source | None" = None  # what the user knows it as, if `path` is an unpacked copy

    def __str__(self) -> str:
        return str(self.copy_of or (f"{self.path}:{self.member}" if self.member else self.path))

    @property
    def stem(self) -> str:
        known = self.copy_of or self
        return table_stem(PurePosixPath(known.member).name if known.member else known.path.name)

    def first_bytes(self) -> bytes:
        with self.open() as (stream, _):
            return stream.read(16)

    @contextmanager
    def open(self) -> Iterator[tuple[BinaryIO, Callable[[], int]]]:
        """The decompressed bytes, and a function that tells how much of `size` has been read."""
        with ExitStack() as stack:
            raw: Any
            if self.member:
                try:
                    raw = stack.enter_context(stack.enter_context(zipfile.ZipFile(self.path)).open(self.member))
                except (RuntimeError, NotImplementedError) as error:
                    raise UserError(f"{self}: cannot unpack it: {error}. Unzip it first.") from error
            else:
                raw = stack.enter_context(self.path.open("rb"))
            # Without a name, xopen goes by the content. Browsers unpack a .gz file and keep its name.
            getattr(raw, "raw", raw).name = ""
            try:
                yield stack.enter_context(xopen.xopen(raw, "rb", threads=0)), raw.tell
            except _DAMAGE as error:
                cause = f"the file is cut short or damaged ({error})"
                raise UserError(f"{self}: {cause}. Download or copy it again.") from error

    def encoding(self) -> str:
        """Judged from the first megabyte that is not plain ASCII, which may come late in the file."""
        with self.open() as (stream, _):
            blocks = iter(lambda: stream.read(1 << 20) + stream.readline(1 << 20), b"")
            shown = console.progress("Checking the encoding", None, " MB", iterable=blocks, delay=2)
            sample = next((block for block in shown if not block.isascii() or b"\0" in block), b"")
        # In UTF-16 and UTF-32, the last line feed may have been cut from its zeros.
        return detect_encoding(sample + bytes(-len(sample) % 4) if b"\0" in sample else sample)


def find_sources(pattern: str, option: str = "data.path") -> tuple[list[Source], list[str]]:
    """The tables in a file, folder or glob, and the names of the files that were passed over."""
    path = Path(pattern).expanduser()
    skipped: list[str] = []
    if path.is_dir():
        if not (files := _files_in(path, skipped)):
            cause = "the folder holds no CSV, Parquet or other table"
            raise DataUnavailable(f"{pattern}: {cause}. For subfolders, give a glob.")
    elif path.is_file():
        files = [path]
    elif path.exists():
        raise UserError(f"{pattern}: a pipe or device cannot be read twice. Save it to a file first.")
    else:
        files = [file for file in sorted(map(Path, glob.glob(str(path), recursive=True))) if file.is_file()]  # noqa: PTH207
        if not files:
            raise DataUnavailable(f"{pattern}: no such file. Check --{option}; it is relative to {Path.cwd()}.")
    sources = [source for file in files for source in _tables_in(file, skipped)]
    filled = [source for source in sources if source.size]  # dumps with a file for each ticker have empty ones
    skipped += [Path(str(source)).name for source in sources if filled and not source.size]
    return filled or sources, skipped


def _files_in(folder: Path, skipped: list[str]) -> list[Path]:
    files = []
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$", "_SUCCESS"))):
        if "=" in path.name and path.is_dir():
            files += _files_in(path, skipped)
        elif path.name.lower().endswith(TABLE_SUFFIXES) and path.is_file():
            files.append(path)
        else:
            skipped.append(path.name)
    return files


def _partition(file: Path) -> tuple[tuple[str, str], ...]:
    folders = takewhile(lambda name: "=" in name, reversed(file.parent.parts))
    return tuple((unquote(key), unquote(value)) for key, _, value in (name.partition("=") for name in folders))


def _tables_in(file: Path, skipped: list[str]) -> list[Source]:
    whole = [Source(file, file.stat().st_size, partition=_partition(file))]
    if not read_bytes(file, 4).startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return whole
    try:
        with zipfile.ZipFile(file) as archive:
            members = [info for info in archive.infolist() if not info.is_dir()]
    except zipfile.BadZipFile as error:
        raise UserError(f"{file}: the zip archive is cut short or damaged. Download it again.") from error
    if any(info.filename in ("[Content_Types].xml", "mimetype") for info in members):  # a workbook
        return whole
    members = [info for info in members if not PurePosixPath(info.filename).name.startswith(".")]
    tables = [info for info in members if len(members) == 1 or info.filename.lower().endswith(TABLE_SUFFIXES)]
    skipped += sorted(info.filename for info in {*members} - {*tables})
    if not tables:
        raise UserError(f"{file}: the zip archive holds no CSV or other table. Check the path.")
    return [Source(file, info.file_size, info.filename) for info in sorted(tables, key=lambda info: info.filename)]
