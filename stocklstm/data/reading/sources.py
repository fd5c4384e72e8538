"""Find the files behind `data.path`, and open them whatever they are packed in."""

import bz2
import glob
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from stocklstm.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zip")
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, OSError)
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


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
        return self.member is None and _magic(self.path).startswith(b"PAR1")

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The unpacked bytes, and the stream whose position tells how much of `size` has been read."""
        with ExitStack() as stack:
            raw: Any
            if self.member:
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                try:
                    raw = stack.enter_context(archive.open(self.member))
                except (RuntimeError, NotImplementedError) as error:
                    raise UserError(f"{self}: cannot unpack it: {error}. Unzip it first.") from error
            else:
                raw = stack.enter_context(self.path.open("rb"))
            magic = raw.peek(8)
            unpack = next((opener for start, opener in _DECOMPRESSORS.items() if magic.startswith(start)), None)
            yield (stack.enter_context(unpack(raw)) if unpack else raw), raw


def table_stem(name: str) -> str:
    """`BRK.B.csv.gz` gives `BRK.B`."""
    while name.lower().endswith(TABLE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def find_sources(pattern: str) -> tuple[list[Source], list[str]]:
    """The tables in a file, folder or glob, and the names of the files that were passed over."""
    path = Path(pattern).expanduser()
    skipped: list[str] = []
    if path.is_dir():
        visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        files = [file for file in visible if file.is_file() and file.name.lower().endswith(TABLE_SUFFIXES)]
        skipped = [file.name for file in visible if file not in set(files)]
        if not files:
            raise UserError(f"{pattern}: the folder holds no CSV, TSV or Parquet file. For subfolders, give a glob.")
    elif path.is_file():
        files = [path]
    elif path.exists():
        raise UserError(f"{pattern}: a pipe or device cannot be read twice. Save it to a file first.")
    else:
        files = [file for file in sorted(map(Path, glob.glob(str(path), recursive=True))) if file.is_file()]  # noqa: PTH207
        if not files:
            raise UserError(f"{pattern}: no such file. Check --data.path; it is relative to {Path.cwd()}.")
    return [source for file in files for source in _tables_in(file, skipped)], skipped


def _tables_in(file: Path, skipped: list[str]) -> list[Source]:
    if not _magic(file).startswith((b"PK\x03\x04", b"PK\x05\x06")):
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
    skipped += [info.filename for info in members if info not in tables]
    if not tables:
        raise UserError(f"{file}: the zip archive holds no CSV or TSV file. Check --data.path.")
    return [Source(file, info.file_size, info.filename) for info in sorted(tables, key=lambda info: info.filename)]


def _magic(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(4)
    except OSError as error:
        raise UserError(f"{file}: cannot read it: {error.strerror}. Check its permissions.") from error
