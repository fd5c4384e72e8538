"""Copy what cannot be streamed to a plain file: a workbook's sheets as CSV, and a compressed Stata file unpacked."""

import csv
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stocklstm.data.read.formats import format_of
from stocklstm.data.read.sources import Source
from stocklstm.errors import UserError
from stocklstm.storage import read_bytes

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

# An .xlsx or .ods file is a zip archive. Any other archive has been split into its members by `find_sources`.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def unpacked(source: Source, scratch: Path, warnings: list[str]) -> list[Source]:
    """The source itself if it can be read as it is, or else its copies in the folder `scratch`."""
    first_bytes = source.first_bytes()
    if first_bytes.startswith(_WORKBOOK_SIGNATURES):
        return _copy_sheets(source, scratch, warnings)
    if not format_of(first_bytes):  # text is unpacked as it is read
        return [source]
    is_packed = read_bytes(source.path, len(first_bytes)) != first_bytes
    if is_packed:
        return [_copy_unpacked(source, scratch)]
    return [source]


def _copy_unpacked(source: Source, scratch: Path) -> Source:
    with source.open() as (stream, _), tempfile.NamedTemporaryFile(dir=scratch, suffix=".tmp", delete=False) as file:
        shutil.copyfileobj(stream, file)
    return _as_copy_of(source, Path(file.name))


def _copy_sheets(source: Source, scratch: Path, warnings: list[str]) -> list[Source]:
    """The largest sheet, and those with as many columns, as when each holds one stock or one year."""
    sheets = _read_sheets(source)
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    tables = [sheet for sheet in sheets if sheet.width == largest.width]
    others = [sheet.name for sheet in sheets if sheet.width not in (0, largest.width)]
    if others:
        warnings.append(f"{source}: passed over the sheets with other columns than the largest: {', '.join(others)}.")

    if len(tables) == 1:
        return [_copy_sheet(tables[0], source, scratch)]
    return [_copy_sheet(sheet, replace(source, member=sheet.name), scratch) for sheet in tables]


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
