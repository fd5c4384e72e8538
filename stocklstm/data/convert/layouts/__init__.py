"""How each vendor writes its prices. To add a layout, subclass `Layout` in a module of its own and list it here."""

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import names_in, simple_name
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.china import AkShare, Csmar, Tushare
from stocklstm.data.convert.layouts.compustat import Compustat
from stocklstm.data.convert.layouts.crsp import CrspLegacy
from stocklstm.data.convert.layouts.crsp_ciz import CrspCiz, CrspCizMonthly
from stocklstm.data.convert.layouts.investing import Investing
from stocklstm.data.convert.layouts.jpx import Jpx
from stocklstm.data.convert.roles import Roles, find_roles
from stocklstm.data.read.header import Header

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
    Layout(),
)
USUAL_NAMES = {name for layout in LAYOUTS for name in names_in(layout.all_names)}


def find_layout(header: Header, options: ReadingOptions, strict: bool = True) -> tuple[Layout, Roles]:
    """The layout, and the column for each role. Unless `strict`, a column that an option names may be absent."""
    for layout in LAYOUTS:
        roles = find_roles(header, options, layout.all_names, strict)
        if layout.matches(roles):
            break
    return layout, _with_company_and_issue(header, options, roles)


def _with_company_and_issue(header: Header, options: ReadingOptions, roles: Roles) -> Roles:
    """In Compustat a stock is one issue (iid) of a company (gvkey). A PERMNO, or the user's own id, needs no issue."""
    without_issue = {role: name for role, name in roles.items() if role != "issue"}
    company = header.lookup("gvkey")
    if "issue" not in roles or not company or options.id_column or simple_name(roles["id"]) == "permno":
        return without_issue
    return without_issue | {"id": company, "issue": roles["issue"]}
