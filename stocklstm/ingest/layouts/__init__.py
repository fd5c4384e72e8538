"""How each vendor writes its prices. To add a layout, subclass `Layout` in `vendors` and list it here."""

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import Roles, find_roles, names_in, simple_name
from stocklstm.ingest.layouts.crsp import CrspCiz, CrspCizMonthly, CrspLegacy
from stocklstm.ingest.layouts.vendors import AkShare, Compustat, Csmar, Investing, Jpx, Layout, Qlib, Tushare
from stocklstm.ingest.read.header import Header

# The first that matches is used. The last matches any file.
LAYOUTS = (
    CrspCiz(),
    CrspCizMonthly(),
    Compustat(),
    CrspLegacy(),
    Tushare(),
    AkShare(),
    Csmar(),
    Jpx(),
    Investing(),
    Qlib(),
    Layout(),
)
USUAL_NAMES = {name for layout in LAYOUTS for name in names_in(layout.all_names)}


def find_layout(header: Header, options: ReadingOptions, strict: bool = True) -> tuple[Layout, Roles]:
    """Return the layout, and the column for each role. Unless `strict`, a column that an option names may be absent."""
    for layout in LAYOUTS:
        roles = find_roles(header, options, layout.all_names, strict)
        if layout.matches(roles):
            break
    return layout, _with_company_and_issue(header, options, roles)


def _with_company_and_issue(header: Header, options: ReadingOptions, roles: Roles) -> Roles:
    """Return the roles, with Compustat's company (gvkey) and issue (iid) as the stock where they are needed.

    A PERMNO, or the user's own id, needs no issue.
    """
    without_issue = {role: name for role, name in roles.items() if role != "issue"}
    company = header.lookup("gvkey")
    if "issue" not in roles or not company or options.id_column or simple_name(roles["id"]) == "permno":
        return without_issue
    return without_issue | {"id": company, "issue": roles["issue"]}
