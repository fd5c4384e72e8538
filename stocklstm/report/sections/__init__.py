"""The report's tables. To add one, write its function in one of these modules, and list it at that module's end."""

from stocklstm.report.section import Section
from stocklstm.report.sections import alphas, forecasts, overview, portfolios, referee, runs


def all_sections() -> list[Section]:
    """In the order of evaluation.json. The page has an order of its own, which each `View` gives."""
    return [
        section for module in (overview, forecasts, portfolios, alphas, referee, runs) for section in module.SECTIONS
    ]
