"""Find the files behind a path, and open them whatever they are packed in.

What cannot be streamed is first copied to a plain file: a workbook's sheet, or a compressed Stata file.
"""

import csv
import glob
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import unquote

import xopen

from stocklstm.common import inputs
from stocklstm.common.errors import DataUnavailable, UserError
from stocklstm.common.storage import read_bytes, short_hash
from stocklstm.common.user_files import BACKSLASH_ADVICE, TABLE_SUFFIXES, is_of_another_system, table_stem
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.read import qlib_folder
from stocklstm.ingest.read.binary_formats import Format, format_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_GZIP_ERRORS = [library.error for library in (zlib, xopen.isal_zlib, xopen.zlib_ng) if library]
_DAMAGE = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, *_GZIP_ERRORS)
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty archive
# An .xlsx or .ods file is a zip archive. Any other archive has been split into its members by `find_sources`.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_WORKBOOK_MEMBERS = ("[Content_Types].xml", "mimetype")
_IGNORED_PREFIXES = (".", "~$", "_SUCCESS")  # hidden files, Excel's locks and Spark's marker
_DOCUMENT = re.compile(r"(?i).*\[DES\].*\.txt|(read.?me|licen[cs]e).*\.txt")  # CSMAR's downloads have the first
_CHECKSUM_BLOCK_BYTES = 1 << 20
_ROWS_ABOVE_A_TABLE = 50
_LEAST_ROWS_OF_DATA = 20


@dataclass(frozen=True)
class Source:
    """One table: a file, a member of a zip archive, or Qlib's folder."""

    path: Path
    size: int
    member: str | None = None
    partition: tuple[tuple[str, str], ...] = ()  # from folders named as Hive names them, such as ticker=AAPL
    copy_of: "Source | None" = None  # what the user knows it as, if `path` is an unpacked copy
    parts: tuple[Path, ...] = field(default=(), repr=False)  # the files, if `path` is Qlib's folder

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

    @property
    def files(self) -> tuple[Path, ...]:
        """The files whose change is a change of the table."""
        return self.parts or (self.path,)

    @property
    def is_workbook(self) -> bool:
        return not self.parts and self.first_bytes().startswith(_WORKBOOK_SIGNATURES)

    def format(self) -> Format | None:
        """Return the binary format, or None for text."""
        return qlib_folder.QLIB if self.parts else format_of(self.first_bytes())

    def first_bytes(self, count: int = 16) -> bytes:
        with self.open() as (stream, _):
            return stream.read(count)

    @contextmanager
    def open(self) -> Iterator[tuple[BinaryIO, Callable[[], int]]]:
        """Open the decompressed bytes. The function that comes with them tells how much of `size` has been read."""
        with ExitStack() as stack:
            stored = self._open_stored(stack)
            try:
                stream = stack.enter_context(xopen.xopen(stored, "rb", threads=0))
                yield stream, stored.tell
            except _DAMAGE as error:
                cause = f"the file is cut short or damaged ({error})"
                raise UserError(f"{self}: {cause}. Download or copy it again.") from error

    def _open_stored(self, stack: ExitStack) -> Any:
        """Open the file or the member with its name blanked, so that xopen tells the compression from the content.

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


class FoundSources(NamedTuple):
    """The tables behind a path, and what was passed over."""

    sources: list[Source]
    skipped: list[str]  # the names of the files that were passed over


def find_sources(pattern: str, option: str = "data.path") -> FoundSources:
    """Return the tables in a file, folder or glob. `option` is the one that gave the pattern, for errors."""
    folder = Path(pattern).expanduser()
    if folder.is_dir() and qlib_folder.is_qlib_folder(folder):
        parts = tuple(qlib_folder.files_in(folder))
        return FoundSources([Source(folder, sum(part.stat().st_size for part in parts), parts=parts)], [])

    files, skipped = _find_files(pattern, option)
    inputs.note_tables(pattern, option)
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


def side_sources(options: ReadingOptions) -> list[Source]:
    """Return the sources of the delistings, the universe and the joins."""
    return [source for option, path in options.side_files for source in find_sources(path, option).sources]


def _find_files(pattern: str, option: str) -> tuple[list[Path], list[str]]:
    """Return the files to read, and the names of a folder's other entries."""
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
    """Yield a folder's entries. Of the subfolders, only partitions such as ticker=AAPL are entered."""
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
    """Return the keys and values in the names of the folders just above the file, from the innermost outwards."""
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


def checksum(sources: list[Source]) -> str:
    """Hash the files' bytes, which shows whether they have changed, however they are read.

    A file may move. Among several files, the names count too, since they may name the stocks.
    """
    paths = list(dict.fromkeys(file for source in sources for file in source.files))
    names: list[object] = [[source.stem, source.partition] for source in sources] if len(sources) > 1 else []
    names += [[part.parent.name, part.name] for source in sources for part in source.parts]
    return short_hash([names, [[path.stat().st_size, _crc_of(path)] for path in paths]])


def _crc_of(path: Path) -> int:
    """Compute a CRC, which is several times as fast as SHA-256 and has only accidents to catch."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


def unpacked(source: Source, scratch: Path, warnings: list[str], doubts: list[Doubt]) -> list[Source]:
    """Return the source itself if it can be read as it is, or else its copies in the folder `scratch`."""
    if source.parts:
        indices = qlib_folder.indices_in(source.path)
        if indices:
            warnings.append(f"{source}: passed over {len(indices)} indices: {', '.join(indices[:10])}.")
        return [source]
    if source.is_workbook:
        return _copy_sheets(source, scratch, warnings, doubts)
    first_bytes = source.first_bytes()
    if not format_of(first_bytes):  # text is unpacked as it is read
        return [source]
    is_packed = read_bytes(source.path, len(first_bytes)) != first_bytes
    if is_packed:
        return [_copy_unpacked(source, scratch)]
    return [source]


def all_sheets(source: Source, scratch: Path) -> dict[str, Source]:
    """Copy each of a workbook's sheets that is not empty to CSV, and return the copies by the sheets' names."""
    sheets = [sheet for sheet in _read_sheets(source) if sheet.width]
    return {sheet.name: _copy_sheet(sheet, replace(source, member=sheet.name), scratch) for sheet in sheets}


def _copy_unpacked(source: Source, scratch: Path) -> Source:
    with source.open() as (stream, _), tempfile.NamedTemporaryFile(dir=scratch, suffix=".tmp", delete=False) as file:
        shutil.copyfileobj(stream, file)
    return _as_copy_of(source, Path(file.name))


def _copy_sheets(source: Source, scratch: Path, warnings: list[str], doubts: list[Doubt]) -> list[Source]:
    """Copy the largest sheet to CSV, and those with as many columns, as when each holds one stock or one year."""
    sheets = _read_sheets(source)
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    tables = [sheet for sheet in sheets if sheet.width == largest.width]
    others = [sheet for sheet in sheets if sheet.width not in (0, largest.width)]
    alike = [sheet.name for sheet in others if _holds_more_of(largest, sheet)]
    unlike = [sheet.name for sheet in others if sheet.name not in alike]
    if unlike:
        warnings.append(f"{source}: passed over the sheets with other columns than the largest: {', '.join(unlike)}.")
    if alike:
        finding = (
            f"In {source.path.name}, the sheets {', '.join(alike[:10])} seem to hold more of the data in "
            f"{largest.name}, but have more or fewer columns, so their rows are not read."
        )
        doubts.append(Doubt("sheets", finding, "Give all those sheets the same columns, or delete the extra ones."))

    if len(tables) == 1:
        return [_copy_sheet(tables[0], source, scratch)]
    return [_copy_sheet(sheet, replace(source, member=sheet.name), scratch) for sheet in tables]


def _holds_more_of(largest: "CalamineSheet", sheet: "CalamineSheet") -> bool:
    """Return whether a sheet is a table with nearly the same names as the largest, and no note or summary."""
    ours, theirs = _names_in(largest), _names_in(sheet)
    shared = len(ours & theirs)
    return sheet.height > _LEAST_ROWS_OF_DATA and shared >= max(2, 0.75 * min(len(ours), len(theirs)))


def _names_in(sheet: "CalamineSheet") -> set[str]:
    """Return the words of the first row that has the most."""
    rows = sheet.to_python(nrows=_ROWS_ABOVE_A_TABLE)
    return max(({cell.strip().casefold() for cell in row if isinstance(cell, str)} - {""} for row in rows), key=len)


def _read_sheets(source: Source) -> list["CalamineSheet"]:
    import python_calamine

    try:
        with source.open() as (stream, _):
            book = python_calamine.CalamineWorkbook.from_filelike(stream)
        return [book.get_sheet_by_name(name) for name in book.sheet_names]
    except python_calamine.CalamineError as error:
        raise UserError(f"{source}: cannot read this workbook ({error}). Save it as .xlsx or CSV.") from error


def _copy_sheet(sheet: "CalamineSheet", original: Source, scratch: Path) -> Source:
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", newline="", suffix=".tmp", dir=scratch, delete=False
    ) as file:
        csv.writer(file).writerows(sheet.to_python(skip_empty_area=False))
    return _as_copy_of(original, Path(file.name))


def _as_copy_of(original: Source, path: Path) -> Source:
    return Source(path, path.stat().st_size, partition=original.partition, copy_of=original)
