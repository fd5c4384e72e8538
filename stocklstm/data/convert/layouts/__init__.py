"""How each vendor writes its prices. To add a layout, subclass `Layout` in a module of its own and list it here."""

from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.crsp import CrspCiz, CrspLegacy

LAYOUTS = (CrspCiz(), CrspLegacy(), Layout())  # the first that matches is used
