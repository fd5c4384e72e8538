"""Copy what cannot be streamed to a plain file: a workbook's sheets as CSV, and a compressed Stata file unpacked."""

import csv
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from stocklstm.data.read.formats import format_of
from stocklstm.data.read.sources import Source
from stocklstm.errors import UserError
from stocklstm.storage import read_bytes

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # any other zip archive has been opened by now


def unpacked(source: Source, scratch: Path, warnings: list[str]) -> list[Source]:
    first_bytes = source.first_bytes()
    if first_bytes.startswith(_WORKBOOK_SIGNATURES):
        return _sheets(source, scratch, warnings)
    if not format_of(first_bytes) or read_bytes(source.path, len(first_bytes)) == first_bytes:
        return [source]
    with source.open() as (stream, _), tempfile.NamedTemporaryFile(dir=scratch, suffix=".tmp", delete=False) as file:
        shutil.copyfileobj(stream, file)
    return [_copy(file.name, source)]


def _sheets(source: Source, scratch: Path, warnings: list[str]) -> list[Source]:
    """The largest sheet, and those with as many columns, as when each holds one stock or one year."""
    import python_calamine

    try:
        with source.open() as (stream, _):
            book = python_calamine.CalamineWorkbook.from_filelike(stream)
        sheets = [book.get_sheet_by_name(name) for name in book.sheet_names]
    except python_calamine.CalamineError as error:
        raise UserError(f"{source}: cannot read this workbook ({error}). Save it as .xlsx or CSV.") from error
    width = max(sheets, key=lambda sheet: sheet.height * sheet.width).width
    tables, copies = [sheet for sheet in sheets if sheet.width == width], []
    if others := [sheet.name for sheet in sheets if sheet.width not in (0, width)]:
        warnings.append(f"{source}: passed over the sheets with other columns than the largest: {', '.join(others)}.")
    for sheet in tables:
        with tempfile.NamedTemporaryFile("w", -1, "utf-8", "", ".tmp", dir=scratch, delete=False) as file:
            csv.writer(file).writerows(sheet.to_python(skip_empty_area=False))
        copies.append(_copy(file.name, replace(source, member=sheet.name) if len(tables) > 1 else source))
    return copies


def _copy(path: str, original: Source) -> Source:
    return Source(Path(path), Path(path).stat().st_size, partition=original.partition, copy_of=original)
