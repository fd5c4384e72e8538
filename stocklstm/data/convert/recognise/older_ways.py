"""How a run that is older than the vendors' layouts finds its columns: by the basic names alone.

The switches are in `stocklstm.compat.reading`, which cannot hold these functions because it may not import layouts.
"""

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.column_names import BASIC_NAMES, simple_name
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.crsp import CrspLegacy
from stocklstm.data.convert.layouts.crsp_ciz import CrspCiz
from stocklstm.data.convert.roles import Roles, find_roles


def vendor_keys_as_trained(job: Job, keys: Roles) -> Roles:
    """`keys` are a feature file's id or date, found by a vendor's names. Leave out any that an older run missed."""
    return {
        role: column
        for role, column in keys.items()
        if not job.rules.keeps(Fault.VENDOR_KEY_UNKNOWN, column=column, role=role)
    }


def price_columns_as_trained(job: Job, layout: Layout, roles: Roles) -> tuple[Layout, Roles]:
    """The given layout and roles, unless the run read this file by the basic names and so missed a column."""
    basic_layout, basic_roles = _layout_by_basic_names(job)
    if not basic_layout.can_read(basic_roles):  # then no such run can have been trained on it
        return layout, roles
    basic_roles = basic_layout.without_needless_returns(basic_roles)
    missed = [
        name
        for role, name in roles.items()
        if basic_roles.get(role) != name and not role.startswith("delisting_")  # those have a switch of their own
    ]
    source = basic_layout.describe_returns(basic_roles)
    if missed and job.rules.keeps(Fault.VENDOR_COLUMNS_UNKNOWN, source=source, columns=", ".join(missed)):
        return basic_layout, basic_roles
    return layout, roles


def _layout_by_basic_names(job: Job) -> tuple[Layout, Roles]:
    """The basic names tell only CRSP's two daily layouts from a plain file."""
    roles = find_roles(job.header, job.options, BASIC_NAMES)
    if simple_name(roles.get("date", "")) == "dlycaldt":
        return CrspCiz(), roles
    if CrspLegacy().matches(roles):
        return CrspLegacy(), roles
    return Layout(), roles
