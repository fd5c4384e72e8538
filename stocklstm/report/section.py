"""How a table of the report is declared. Every output is written from the declaration, and names no table itself.

A section is a key and a function. The function computes the table, describes its columns, and says how the page
shows it. The table then goes to `Report.tables`, evaluation.json, tables/KEY.csv and tables/KEY.tex.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.report.pictures import Picture
from stocklstm.report.predictions import Importance, Predictions


@dataclass(frozen=True)
class Findings:
    """What a section computes its table from."""

    predictions: Predictions
    evaluation: Evaluation
    importance: Importance | None  # only if it was asked for


@dataclass(frozen=True)
class Column:
    """How a column reads on the page and in LaTeX. CSV and JSON keep its name and its unrounded values."""

    heading: str
    number_format: str = ""  # as `format` takes it. By default, four significant digits.
    in_latex: bool = True

    def text(self, value: Any) -> str:
        if not isinstance(value, float):
            return format(value, self.number_format)
        if not math.isfinite(value):
            return "n/a"
        never_minus_zero = (self.number_format or ".4g").replace(".", "z.")
        return format(value, never_minus_zero)


T_STATISTIC = Column("t", ".2f")


@dataclass(frozen=True, order=True)
class Chapter:
    place: int  # chapters are shown from the lowest place up
    title: str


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


@dataclass(frozen=True)
class ReportTable:
    frame: pd.DataFrame
    columns: Mapping[str, Column] = field(default_factory=dict)  # a column that is not listed is headed by its name
    views: Sequence[View] = ()
    notes: Sequence[str] = ()  # they join the report's notes: on the page, in evaluation.json and in the terminal
    method: Mapping[str, Any] = field(default_factory=dict)  # joins `method` in evaluation.json

    def column(self, name: str) -> Column:
        return self.columns.get(name) or Column(name.replace("_", " "))

    def cells(self, rows: pd.DataFrame) -> Cells:
        """`rows` is the table, or a part of it."""
        columns = [self.column(name) for name in rows.columns]
        texts = [
            [column.text(value) for column, value in zip(columns, row, strict=True)]
            for row in dates_as_text(rows).itertuples(index=False)
        ]
        is_numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in rows.dtypes]
        return Cells([column.heading for column in columns], is_numeric, texts)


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
