"""Decide what kind of file this is and what its columns are for, or say which options would settle it."""

from stocklstm import console
from stocklstm.data.convert.column_names import BASIC_NAMES
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts import find_layout
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.recognise.first_rows import find_id_column, first_cells, holds_dates
from stocklstm.data.convert.recognise.older_ways import price_columns_as_trained, vendor_keys_as_trained
from stocklstm.data.convert.roles import Roles, find_roles, horizon_in_name, label_columns
from stocklstm.data.read.header import Header
from stocklstm.data.table import FEATURE_FILE
from stocklstm.errors import UserError

_MOST_COLUMNS_TO_OFFER = 100


def is_feature_file(job: Job) -> bool:
    """A feature file has a label. A file to score needs none: it is of the kind that the checkpoint was trained on."""
    if job.trained_on is not None:
        return job.trained_on == FEATURE_FILE
    has_named_label = job.options.label and job.header.lookup(job.options.label)
    return bool(has_named_label or label_columns(job.header))


def recognise_feature_file(job: Job) -> Roles:
    """Find the roles by `BASIC_NAMES`. The vendors' names are tried only for an id or a date that those miss."""
    header = job.header
    roles = find_roles(header, job.options, BASIC_NAMES)
    _, vendor_roles = find_layout(header, job.options)
    needs_id = len(job.headers) == 1  # of several files, each may be one stock
    missed: list[str] = [role for role in ("date", "id") if role not in roles]
    vendor_keys = {role: vendor_roles[role] for role in missed if role in vendor_roles}
    # An older run knew only the basic names. If it needed an id that those miss, it cannot have used this file.
    if "id" in roles or not needs_id:
        vendor_keys = vendor_keys_as_trained(job, vendor_keys)
    roles = _with_id(header, roles | vendor_keys)
    if needs_id and "id" not in roles:
        raise header.error("no column names the stock", "Name it with --data.id_column.")
    return roles


def recognise_prices(job: Job) -> tuple[Layout, Roles]:
    header = job.header
    label = job.options.label
    layout, roles = find_layout(header, job.options)
    if label and not horizon_in_name(label):
        raise header.error(f"no label column {label!r}", "Check --data.label, or remove it to use prices.")
    if not layout.can_read(roles):
        raise _unrecognised(job, layout, roles)
    layout, roles = price_columns_as_trained(job, layout, layout.without_needless_returns(roles))
    return layout, _with_id(header, roles)


def _with_id(header: Header, roles: Roles) -> Roles:
    """Where no name gives the id away, a partition's folder may hold it, or the column that tells the rows apart."""
    if "id" in roles:
        return roles
    partitions = [name for name in header.constants if name not in roles.values()]
    found = partitions[0] if partitions else find_id_column(header, roles)
    if not found:
        return roles
    return roles | {"id": found}


def _unrecognised(job: Job, layout: Layout, roles: Roles) -> UserError:
    """An error that offers the options to add, with the columns whose first cells look right."""
    header = job.header
    has_returns = layout.return_source(roles) is not None
    date, stock = _guess_date_and_id(header, roles)
    offered = []
    if "date" not in roles:
        offered.append(f"--data.date_column={date}")
    if "id" not in roles and stock:
        offered.append(f"--data.id_column={stock}")
    if not has_returns:
        offered.append("--data.columns.close=NAME")
    fix = f"Add {console.command_line(*offered)}."
    if has_returns:
        return header.error("no date column", fix)

    fix += " For a return in place of a price, use --data.columns.ret=NAME; for a label, --data.label=NAME."
    if len(header.names) > 4 and not stock:
        fix += " If each column is a stock, add --data.wide=closes instead."
    if job.trained_on:
        return header.error("no price or return, which the checkpoint's features are built from", fix)
    return header.error("no label column (*_y), price or return", fix)


def _guess_date_and_id(header: Header, roles: Roles) -> tuple[str, str | None]:
    """The first unused column that holds dates, or else "NAME"; and the first other one whose cells repeat."""
    names = header.names[:_MOST_COLUMNS_TO_OFFER]
    unused = [name for name in names if name not in roles.values() and header.cells.count(name) == 1]
    cells = first_cells(header, unused)
    date = next((name for name in unused if holds_dates(cells[name])), "NAME")
    repeating = [name for name in unused if name != date and 0 < len(set(cells[name])) <= len(cells[name]) / 2]
    stock = repeating[0] if repeating else None
    return date, stock
