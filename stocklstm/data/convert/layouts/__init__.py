"""How each vendor writes its prices. To add a layout, subclass `Layout` in a module of its own and list it here."""

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.china import AkShare, Csmar, Tushare
from stocklstm.data.convert.layouts.compustat import Compustat
from stocklstm.data.convert.layouts.crsp import CrspLegacy
from stocklstm.data.convert.layouts.crsp_ciz import CrspCiz, CrspCizMonthly
from stocklstm.data.convert.layouts.investing import Investing
from stocklstm.data.convert.layouts.jpx import Jpx
from stocklstm.data.convert.schema import ROLES, find_roles, simple_name
from stocklstm.data.read.header import Header

# The first that matches is used.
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
USUAL_NAMES = {name for layout in LAYOUTS for names in layout.all_names.values() for name in names.split()}


def find_layout(header: Header, options: ReadingOptions, strict: bool = True) -> tuple[Layout, dict[str, str]]:
    """The layout, and the column for each role. Unless `strict`, a column that an option names may be absent."""
    found = ((layout, find_roles(header, options, layout.all_names, strict)) for layout in LAYOUTS)
    layout, roles = next((layout, roles) for layout, roles in found if layout.matches(roles))
    company = header.lookup("gvkey")
    if (
        (issue := roles.pop("issue", None))
        and company
        and not options.id_column
        and simple_name(roles["id"]) != "permno"
    ):
        roles |= {"id": company, "issue": issue}
    return layout, roles


def find_first_layout(header: Header, options: ReadingOptions) -> tuple[Layout, dict[str, str]]:
    """As `data.reading_version` 1 finds them: by the usual names alone."""
    roles = find_roles(header, options, ROLES)
    if simple_name(roles.get("date", "")) == "dlycaldt":
        return CrspCiz(), roles
    return CrspLegacy() if CrspLegacy().matches(roles) else Layout(), roles
