"""How a table of the report is declared. Every output is written from the declaration, and names no table itself.

A section is a key and a function. The function computes the table, describes its columns, and says how the page
shows it. The table then goes to `Report.tables`, evaluation.json, tables/KEY.csv and tables/KEY.tex.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.report.pictures import Picture
from stocklstm.report.predictions import Importance, Predictions
from stocklstm.report.selection import Selection

_MOST_KEY_COLUMNS = 3


@dataclass(frozen=True)
class Findings:
    """What a section computes its table from."""

    predictions: Predictions
    selection: Selection
    evaluation: Evaluation
    importance: Importance | None  # only if it was asked for


@dataclass(frozen=True)
class Column:
    """How a column reads on the page and in LaTeX. CSV and JSON keep its name and its unrounded values."""

    heading: str
    number_format: str = ""  # as `format` takes it. By default, four significant digits.
    t_of: str | None = None  # this is that column's t-statistic, and is shown beside it, in parentheses
    is_withheld: bool = False  # its values would mislead a reader

    def text(self, value: Any) -> str:
        if self.is_withheld:
            return "n/a"
        if not isinstance(value, float):
            return format(value, self.number_format)
        if not math.isfinite(value):
            return "n/a"
        return format(value, self._never_minus_zero)

    @cached_property
    def _never_minus_zero(self) -> str:
        return re.sub(r"^\+?", r"\g<0>z", self.number_format or ".4g")


def t_of(name: str) -> Column:
    return Column("t", ".2f", t_of=name)


@dataclass(frozen=True, order=True)
class Chapter:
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
    frame: pd.DataFrame
    columns: Mapping[str, Column] = field(default_factory=dict)  # a column that is not listed is headed by its name
    views: Sequence[View] = ()
    notes: Sequence[str] = ()  # they join the report's notes: on the page, in evaluation.json and in the terminal
    method: Mapping[str, Any] = field(default_factory=dict)  # joins `method` in evaluation.json
    in_paper: pd.DataFrame | None = None  # the part that goes into LaTeX, if all of it would not fit a page

    def column(self, name: str) -> Column:
        return self.columns.get(name) or Column(name.replace("_", " "))

    def cells(self, rows: pd.DataFrame) -> Cells:
        """`rows` is the table, or a part of it."""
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


@dataclass(frozen=True)
class Section:
    key: str  # names the table in `Report.tables`, in evaluation.json and in tables/
    table: Callable[[Findings], ReportTable | None]  # gives None if this report has no such table
    # Only for a table with a row for each date, which is too long for evaluation.json: the key of the table there
    # that sums it up. That key tells a later report that this table's files were written too.
    summed_up_in: str | None = None


def dates_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    dates = frame.select_dtypes("datetime")
    return frame.assign(**{name: column.dt.strftime("%Y-%m-%d") for name, column in dates.items()})
