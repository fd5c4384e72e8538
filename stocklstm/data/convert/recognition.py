"""Decide what kind of file this is and what its columns are for, or say which options would settle it."""

from pathlib import Path

from stocklstm import console
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert import feature_file, price_file
from stocklstm.data.convert.corrections import Corrections
from stocklstm.data.convert.layouts import USUAL_NAMES, find_first_layout, find_layout
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.schema import RETURN_ROLES, Schema, horizon_in_name, is_known_name, label_names
from stocklstm.data.convert.shapes import as_long_table, find_id_column, first_cells, holds_dates
from stocklstm.data.read.header import Header, read_header
from stocklstm.data.read.sources import Source
from stocklstm.data.read.unpacking import unpacked
from stocklstm.data.table import FEATURE_FILE
from stocklstm.errors import UserError


def read_headers(sources: list[Source], options: ReadingOptions, scratch: Path, warnings: list[str]) -> list[Header]:
    known: dict[tuple[str, ...], dict[str, str]] = {}  # thousands of files may have the same columns

    def roles_in(header: Header) -> dict[str, str]:
        if (key := tuple(header.cells)) not in known:
            known[key] = find_layout(header, options, strict=False)[1]
        return known[key]

    headers = []
    for source in console.progress("Opening", None, " files", iterable=sources, delay=2):
        for table in unpacked(source, scratch, warnings):
            header = read_header(table, options, lambda name: is_known_name(name, options, USUAL_NAMES))
            headers.append(as_long_table(header, options, roles_in, warnings))
    return headers


def find_schema(
    header: Header, options: ReadingOptions, corrections: Corrections, many_files: bool, trained_on: str | None
) -> tuple[Schema, Layout | None]:
    """`trained_on` is the kind of file that a checkpoint was trained on, if any. A file to score needs no label."""
    (layout, roles), (first_layout, first_roles) = find_layout(header, options), find_first_layout(header, options)
    has_label = label_names(header) or (options.label and header.lookup(options.label))
    if trained_on == FEATURE_FILE or (trained_on is None and has_label):
        for role in [role for role in ("date", "id") if role in roles and role not in first_roles]:
            was_refused = "id" not in first_roles and not many_files
            if was_refused or corrections.apply(2, f"{roles[role]!r} is not taken for the {role}"):
                first_roles[role] = roles[role]
        roles = _with_id(header, first_roles)
        if "id" not in roles and not many_files:
            raise header.error("no column names the stock", "Name it with --data.id_column.")
        return feature_file.make_schema(header, options, roles, corrections, needs_label=trained_on is None), None
    if options.label and not horizon_in_name(options.label):
        raise header.error(f"no label column {options.label!r}", "Check --data.label, or remove it to use prices.")
    if not layout.return_source(roles) or "date" not in roles:
        raise _unrecognised(header, roles, bool(layout.return_source(roles)), trained_on)
    roles, first_roles = _in_use(layout, roles), _in_use(first_layout, first_roles)
    if first_layout.return_source(first_roles) and "date" in first_roles:
        fault = f"returns come {first_layout.describe_returns(first_roles)}"
        added = [name for role, name in roles.items() if first_roles.get(role) != name and "delisting" not in role]
        if added and not corrections.apply(2, f"{fault}, and {', '.join(added)} is not used"):
            layout, roles = first_layout, first_roles
    return price_file.make_schema(header, options, _with_id(header, roles), layout, corrections), layout


def _in_use(layout: Layout, roles: dict[str, str]) -> dict[str, str]:
    """Without the sources of returns that a better one makes needless."""
    source = layout.return_source(roles)
    needless = {"forward_return", *RETURN_ROLES} - (source.roles if source else set())
    return {role: name for role, name in roles.items() if role not in needless}


def _with_id(header: Header, roles: dict[str, str]) -> dict[str, str]:
    found = roles.get("id") or next(iter(header.constants.keys() - roles.values()), None)
    found = found or find_id_column(header, roles)
    return roles | {"id": found} if found else roles


def _unrecognised(header: Header, roles: dict[str, str], has_returns: bool, trained_on: str | None) -> UserError:
    """Offers the options to add, with the columns whose first cells look right."""
    free = [name for name in header.names[:100] if name not in roles.values() and header.cells.count(name) == 1]
    cells = first_cells(header, free)
    date = next((name for name in free if holds_dates(cells[name])), "NAME")
    repeating = [name for name in free if name != date and 0 < 2 * len(set(cells[name])) <= len(cells[name])]
    options = [] if "date" in roles else [f"--data.date_column={date}"]
    options += [f"--data.id_column={name}" for name in repeating[:1] if "id" not in roles]
    options += [] if has_returns else ["--data.columns.close=NAME"]
    fix = f"Add {console.command_line(*options)}."
    if has_returns:
        return header.error("no date column", fix)
    fix += " For a return in place of a price, use --data.columns.ret=NAME; for a label, --data.label=NAME."
    fix += " If each column is a stock, add --data.wide=closes instead." * (len(header.names) > 4 and not repeating)
    if trained_on:
        return header.error("no price or return, which the checkpoint's features are built from", fix)
    return header.error("no label column (*_y), price or return", fix)
