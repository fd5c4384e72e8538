"""Open every source, and find its header."""

from functools import partial
from pathlib import Path

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import is_label_name, simple_name
from stocklstm.data.convert.layouts import USUAL_NAMES, find_layout
from stocklstm.data.convert.recognise.shapes import as_long_table
from stocklstm.data.convert.roles import Roles
from stocklstm.data.read.header import Header, read_header
from stocklstm.data.read.sources import Source
from stocklstm.data.read.unpacking import unpacked


def read_headers(sources: list[Source], options: ReadingOptions, scratch: Path, warnings: list[str]) -> list[Header]:
    """A header for each file or sheet. A file with columns for each stock gets the header that it has when stacked."""
    roles_by_cells: dict[tuple[str, ...], Roles] = {}  # thousands of files may have the same columns

    def roles_in(header: Header) -> Roles:
        cells = tuple(header.cells)
        if cells not in roles_by_cells:
            _, roles_by_cells[cells] = find_layout(header, options, strict=False)
        return roles_by_cells[cells]

    headers = []
    for source in console.progress("Opening", None, " files", iterable=sources, delay=2):
        for table in unpacked(source, scratch, warnings):
            header = read_header(table, options, partial(_is_known_name, options=options))
            headers.append(as_long_table(header, options, roles_in, warnings))
    warnings.extend(headers[0].warnings)
    return headers


def _is_known_name(name: str, options: ReadingOptions) -> bool:
    given = [options.id_column, options.date_column, options.label, *(options.columns or {}).values()]
    is_given = name.casefold() in [column.casefold() for column in given if column]
    return is_given or is_label_name(name) or simple_name(name) in USUAL_NAMES
