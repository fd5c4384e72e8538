"""Find the files behind `data.path`, and open them whatever they are packed in."""

import glob
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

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

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @property
    def stem(self) -> str:
        return table_stem(PurePosixPath(self.member).name if self.member else self.path.name)

    @property
    def is_parquet(self) -> bool:
        return self.member is None and read_bytes(self.path, 4).startswith(b"PAR1")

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


def find_sources(pattern: str) -> tuple[list[Source], list[str]]:
    """The tables in a file, folder or glob, and the names of the files that were passed over."""
    path = Path(pattern).expanduser()
    skipped: list[str] = []
    if path.is_dir():
        visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        files = [file for file in visible if file.is_file() and file.name.lower().endswith(TABLE_SUFFIXES)]
        skipped = sorted(file.name for file in set(visible) - set(files))
        if not files:
            raise DataUnavailable(
                f"{pattern}: the folder holds no CSV, TSV or Parquet file. For subfolders, give a glob."
            )
    elif path.is_file():
        files = [path]
    elif path.exists():
        raise UserError(f"{pattern}: a pipe or device cannot be read twice. Save it to a file first.")
    else:
        files = [file for file in sorted(map(Path, glob.glob(str(path), recursive=True))) if file.is_file()]  # noqa: PTH207
        if not files:
            raise DataUnavailable(f"{pattern}: no such file. Check --data.path; it is relative to {Path.cwd()}.")
    return [source for file in files for source in _tables_in(file, skipped)], skipped


def _tables_in(file: Path, skipped: list[str]) -> list[Source]:
    if not read_bytes(file, 4).startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return [Source(file, file.stat().st_size)]
    try:
        with zipfile.ZipFile(file) as archive:
            members = [info for info in archive.infolist() if not info.is_dir()]
    except zipfile.BadZipFile as error:
        raise UserError(f"{file}: the zip archive is cut short or damaged. Download it again.") from error
    if any(info.filename in ("[Content_Types].xml", "mimetype") for info in members):
        raise UserError(f"{file}: this is a spreadsheet workbook. Save it as CSV.")
    members = [info for info in members if not PurePosixPath(info.filename).name.startswith(".")]
    tables = [info for info in members if len(members) == 1 or info.filename.lower().endswith(TABLE_SUFFIXES)]
    skipped += sorted(info.filename for info in {*members} - {*tables})
    if not tables:
        raise UserError(f"{file}: the zip archive holds no CSV or TSV file. Check --data.path.")
    return [Source(file, info.file_size, info.filename) for info in sorted(tables, key=lambda info: info.filename)]
