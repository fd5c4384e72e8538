"""How a table of the report is declared. Every output is written from the declaration, and names no table itself.

A section is a function that takes a table of figures, describes its columns, and says how the page shows it. The table
then goes to `Report.tables`, evaluation.json, tables/KEY.csv and tables/KEY.tex.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.portfolios import Portfolios
from stocklstm.reporting.pictures import Picture
from stocklstm.reporting.predictions import Predictions
from stocklstm.reporting.selection import Selection

_MOST_KEY_COLUMNS = 3


@dataclass(frozen=True)
class Findings:
    """All that a report has found, for its sections to describe."""

    predictions: Predictions
    selection: Selection
    evaluation: Evaluation
    figures: dict[str, pd.DataFrame]  # by key

    @property
    def portfolios(self) -> Portfolios:
        """The backtests, for the sections whose figures exist only where there are some."""
        assert self.evaluation.portfolios is not None
        return self.evaluation.portfolios

    @property
    def main_strategy(self) -> str:
        """A sentence that says what the main strategy holds, and when it trades."""
        holding = self.portfolios.headline.holding
        count = self.evaluation.period.count
        benchmark = holding.fund.benchmark
        kind = f"long only against {benchmark.name}," if benchmark else "long-short"
        held = "until the optimiser sells" if holding.is_rebalanced else f"for {count(holding.span)}"
        return (
            f"The strategy is {kind} with {self.portfolios.weighting} weights, traded {count(holding.lag)} after the "
            f"signal and held {held}.{' Returns are those beyond the benchmark.' if benchmark else ''}"
        )

    @property
    def same_close_warning(self) -> str:
        """The warning for a table whose returns have no delay, or nothing if all have one."""
        if self.evaluation.holding.lag > 0 or self.evaluation.portfolios is None:
            return ""
        return "These returns are from the same close that made the signal, at which nobody can trade."


@dataclass(frozen=True)
class Column:
    """How a column reads on the page and in LaTeX. CSV and JSON keep its name and its unrounded values."""

    heading: str
    number_format: str = ""  # as `format` takes it. By default, four significant digits.
    t_of: str | None = None  # this is that column's t-statistic, and is shown beside it, in parentheses
    is_withheld: bool = False  # its values would mislead a reader
    missing: str = "n/a"  # stands for NaN

    def text(self, value: Any) -> str:
        if self.is_withheld:
            return "n/a"
        if not isinstance(value, float):
            return format(value, self.number_format)
        if not math.isfinite(value):
            return self.missing
        return format(value, self._never_minus_zero)

    @cached_property
    def _never_minus_zero(self) -> str:
        return re.sub(r"^\+?", r"\g<0>z", self.number_format or ".4g")


def t_of(name: str) -> Column:
    return Column("t", ".2f", t_of=name)


@dataclass(frozen=True, order=True)
class Chapter:
    """A heading on the page, under which views are folded."""

    place: int  # chapters are shown from the lowest place up
    title: str


LEAD = Chapter(0, "")  # follows the answer's box. All other chapters are folded.


@dataclass(frozen=True, kw_only=True)
class View:
    """A part of the page. The fields after `place` are shown in this order, where they are given."""

    chapter: Chapter
    place: float = math.inf  # within the chapter; by default at its end
    title: str = ""
    explanation: str = ""
    pictures: Sequence[Picture] = ()
    warning: str = ""
    rows: pd.DataFrame | None = None  # the section's table, or some of its rows and columns
    footnote: str = ""


@dataclass(frozen=True)
class Cells:
    """A table as text."""

    headings: list[str]
    is_numeric: list[bool]  # by column
    rows: list[list[str]]
    key_columns: int = 1  # how many, from the first, say whose row it is


@dataclass(frozen=True)
class ReportTable:
    """A table of figures, with all that says how it is shown."""

    frame: pd.DataFrame
    columns: Mapping[str, Column] = field(default_factory=dict)  # a column that is not listed is headed by its name
    views: Sequence[View] = ()
    notes: Sequence[str] = ()  # they join the report's notes: on the page, in evaluation.json and in the terminal
    method: Mapping[str, Any] = field(default_factory=dict)  # joins `method` in evaluation.json
    in_paper: pd.DataFrame | None = None  # the part that goes into LaTeX, if all of it would not fit a page

    def column(self, name: str) -> Column:
        return self.columns.get(name) or Column(name.replace("_", " "))

    def cells(self, rows: pd.DataFrame) -> Cells:
        """Return the table, or the part of it in `rows`, as text."""
        texts = {
            name: list(map(self.column(name).text, column.tolist())) for name, column in dates_as_text(rows).items()
        }
        for name in rows.columns:
            estimate = self.column(name).t_of
            if estimate in texts:
                pairs = zip(texts[estimate], texts.pop(name), strict=True)
                texts[estimate] = [text if t == "n/a" else f"{text} ({t})" for text, t in pairs]
        is_numeric = [pd.api.types.is_numeric_dtype(rows[name]) for name in texts]
        leading_text = is_numeric.index(True) if any(is_numeric) else 1
        return Cells(
            headings=[self.column(name).heading for name in texts],
            is_numeric=is_numeric,
            rows=[list(row) for row in zip(*texts.values(), strict=True)],
            key_columns=min(max(leading_text, 1), _MOST_KEY_COLUMNS),
        )


def sharpe_column(heading: str, portfolios: Portfolios) -> Column:
    """Return the column of a Sharpe ratio. That of returns beyond a benchmark has another name."""
    if portfolios.holding.fund.benchmark:
        heading = heading.replace("Sharpe ratio", "Sharpe").replace("Sharpe", "information ratio")
    return Column(heading, ".2f", is_withheld=portfolios.is_too_short_for_sharpe)


def dates_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    dates = frame.select_dtypes("datetime")
    return frame.assign(**{name: column.dt.strftime("%Y-%m-%d") for name, column in dates.items()})
